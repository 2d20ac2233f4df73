"""What this installation has: settings, from the environment and then from `.env`, and optional dependencies."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from dotenv import dotenv_values

from toolrig.tools.errors import ConfigError, MissingExtraError
from toolrig.tools.util.text import decode


def setting(name: str) -> str | None:
    """The setting's value, or None if it is unset or empty."""
    return (os.environ.get(name) or dotenv().get(name) or "").strip() or None


def dotenv() -> dict[str, str]:
    path = Path(".env")
    if not path.is_file():
        return {}
    stat = path.stat()
    return _read(path, stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_size)


@lru_cache(maxsize=4)
def _read(path: Path, *_version: int) -> dict[str, str]:
    if (text := decode(path.read_bytes())) is None:
        raise ConfigError(f"{path} is not a text file. Save it again as UTF-8.")
    return {name: value for name, value in dotenv_values(stream=io.StringIO(text, newline=None)).items() if value}


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wrap the imports that need an extra, so that a missing one gives the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"This needs {error.name}, from the extra toolrig[{name}]. Run: {install_command(name)}"
        raise MissingExtraError(message) from error


def install_command(extra: str) -> str:
    """It names the clone, wheel or repository that Toolrig came from, as the installer recorded it (PEP 610)."""
    from importlib.metadata import distributions

    record = next((one.read_text("direct_url.json") for one in distributions(name="toolrig")), None)
    source = json.loads(record or "{}")
    if "url" not in source:
        return f'pip install ".[{extra}]", in your clone of Toolrig'
    url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if (vcs := source.get("vcs_info")) else source["url"]
    if source.get("dir_info", {}).get("editable"):
        from urllib.request import url2pathname

        folder = url2pathname(url.removeprefix("file://"))
        return f'pip install -e "{folder}[{extra}]"'
    return f'pip install "toolrig[{extra}] @ {url}"'
