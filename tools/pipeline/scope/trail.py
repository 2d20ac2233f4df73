"""A run's lines for the audit trail, kept until they can go with another write to the store."""

import time
from typing import Any

import orjson

from toolrig.tools.safety.masking import mask
from toolrig.tools.safety.redaction import Redactor
from toolrig.tools.store import Store
from toolrig.tools.store.audit import AuditEntry, appending
from toolrig.tools.store.engines.base import Statement
from toolrig.tools.util.serialise import to_json, well_formed

MAX_AUDITED_CHARACTERS = 20_000


class Trail:
    """While it has `carriers`, which are graphs whose checkpoints take the lines, `flush` leaves the lines to them."""

    carriers = 0

    def __init__(self, store: Store, thread: str) -> None:
        self._store, self._thread = store, thread
        self._entries: list[AuditEntry] = []
        self.redact = Redactor()

    def note(self, event: Any, tool: str, args: Any, detail: str, hide: Any, **fields: Any) -> None:
        """Add a line, without secrets and without the personal data that `hide` names."""
        plain = to_json(args or {})
        text = mask(self.redact(plain)[: 2 * MAX_AUDITED_CHARACTERS], hide)
        if text != plain or len(text) > MAX_AUDITED_CHARACTERS:
            text = _valid_json(text[:MAX_AUDITED_CHARACTERS])
        fields["detail"] = well_formed(mask(self.redact(detail), hide)[:1000]) if detail else ""
        self._entries.append(AuditEntry(time.time(), self._thread, event, well_formed(tool[:200]), text, **fields))

    def take(self) -> Statement:
        entries, self._entries = self._entries, []
        return appending(entries)

    async def flush(self) -> None:
        if self._entries and not self.carriers:
            await self._store.run(self._store.engine.write, self.take())


def _valid_json(text: str) -> str:
    """Cutting, or redacting a number, can break JSON. The text is then kept as one string."""
    try:
        orjson.loads(text)
    except ValueError:
        return to_json(text)
    return text
