"""What a thread keeps beside its messages: large results, summaries, plans' steps, images, files and links."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from toolrig.tools.calls import Result
from toolrig.tools.store.belongings import Belongings
from toolrig.tools.store.engines.base import Engine
from toolrig.tools.util.serialise import digest, to_json

TRANSCRIPT = "t-"  # begins the handle of a text whose first line is the handle of the text that it continues


@dataclass
class Contents:
    engine: Engine
    belongings: Belongings

    def put_result(self, thread: str, handle: str, text: str, source: str) -> None:
        self.put_results(thread, [(handle, text, source)])

    def put_results(self, thread: str, results: Iterable[tuple[str, str, str]]) -> None:
        """Each is a handle, a text and its untrusted source."""
        if rows := [(thread, handle, source, text.encode(errors="replace")) for handle, text, source in results]:
            self.engine.write(("INSERT INTO toolrig_results VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", rows))

    def result(self, thread: str, handle: str) -> tuple[str, str] | None:
        """The text and its untrusted source."""
        sql, texts, source = "SELECT body, source FROM toolrig_results WHERE thread = ? AND handle = ?", [], ""
        while handle and (rows := self.engine.query(sql, thread, handle)):
            text, source = bytes(rows[0][0]).decode(), source or rows[0][1]
            handle, _, text = text.partition("\n") if handle.startswith(TRANSCRIPT) else ("", "", text)
            texts.append(text)
        return ("".join(reversed(texts)), source) if texts else None

    def with_whole(self, thread: str, result: Result) -> Result:
        """The result, with the whole of its text if it was shortened."""
        if result.handle and not result.whole and (stored := self.result(thread, result.handle)):
            result.whole = stored[0]
        return result

    def put_step(self, thread: str, reply: str, slot: str, record: dict[str, Any]) -> None:
        sql = "INSERT INTO toolrig_steps VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        self.engine.execute(sql, thread, reply, slot, to_json(record))

    def steps(self, thread: str, reply: str) -> dict[str, Any]:
        """The records of the finished steps of a reply's plans, by slot."""
        rows = self.engine.query("SELECT slot, result FROM toolrig_steps WHERE thread = ? AND reply = ?", thread, reply)
        return {slot: json.loads(record) for slot, record in rows}

    def put_image(self, thread: str, data: bytes, suffix: str, original: Path | None = None) -> Path:
        """Keep an image, or a copy of the file `original`, and return the path by which it is known."""
        name = f"{hashlib.blake2b(data, digest_size=8).hexdigest()}.{suffix}"
        if original and thread and self.image(thread, original) not in (b"", data):
            original = None  # the path is an earlier result's, which keeps its image
        path = original or self._copy(thread, name, data)
        if thread:
            self.put_file(thread, path, data)
        return path

    def put_file(self, thread: str, name: str | Path, data: bytes) -> None:
        """Keep an image or an attachment, for `image` to give back."""
        sql = "INSERT INTO toolrig_images VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self.engine.execute(sql, thread, _image_name(thread, name), data)

    def image(self, thread: str, path: str | Path) -> bytes:
        """The store's own copy of an image, or no bytes. A client can put any path in a message, so no file is read."""
        sql = "SELECT body FROM toolrig_images WHERE thread = ? AND name = ?"
        rows = self.engine.query(sql, thread, _image_name(thread, path))
        return bytes(rows[0][0]) if rows else b""

    def image_file(self, thread: str, path: Path) -> Path:
        """A file on this machine that holds the image: `path` or, if another machine made that, a copy."""
        if path.exists() or not (data := self.image(thread, path)):
            return path
        return self._copy(thread, path.name if path.parent.name == digest(thread) else digest(path) + path.suffix, data)

    def _copy(self, thread: str, name: str, data: bytes) -> Path:
        folder = self.engine.folder() / digest(thread)
        self.belongings.own_file(thread, folder)
        folder.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
        return folder / name

    def add_links(self, thread: str, urls: Iterable[str]) -> None:
        rows = [(thread, link_digest(url)) for url in urls]
        self.engine.write(("INSERT INTO toolrig_links VALUES (?, ?) ON CONFLICT DO NOTHING", rows))

    def has_link(self, thread: str, url: str) -> bool:
        sql = "SELECT 1 FROM toolrig_links WHERE thread = ? AND digest = ?"
        return bool(self.engine.query(sql, thread, link_digest(url)))


def _image_name(thread: str, path: str | Path) -> str:
    return Path(path).name if Path(path).parent.name == digest(thread) else digest(str(path))


def link_digest(url: str) -> str:
    """The same for the spellings of one URL that differ in scheme, escapes, fragment or a final slash."""
    host, slash, rest = re.sub(r"(?i)^https?://", "", url.strip().partition("#")[0]).partition("/")
    return digest(host.lower(), unquote(slash + rest).removesuffix("/"))
