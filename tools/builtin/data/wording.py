"""Cautions in the user's language."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolrig.prompts import Language

_TEXTS = tomllib.loads(Path(__file__).with_name("texts.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Wording:
    language: Language = "en"

    def __call__(self, key: str, /, **fields: Any) -> str:
        """The text under `key`. With a `count`, `{rows}` in it is that many rows and `{s}` the plural's ending."""
        if "count" in fields:
            fields["s"] = "s" * (fields["count"] != 1)
            fields["rows"] = _TEXTS["rows"][self.language].format(**fields)
        return str(_TEXTS[key][self.language].format(**fields))

    def listed(self, items: Sequence[Any], most: int = 4) -> str:
        shown = self("comma").join(str(item)[:60] for item in items[:most])
        return self("and_more", shown=shown, count=len(items) - most) if items[most:] else shown
