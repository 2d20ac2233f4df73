"""The images and files on a user's message. Their bytes are kept once, in the store, and the message names them."""

import base64
import hashlib
import io
import mimetypes
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage

from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.shape import image_type
from toolrig.tools.store.contents import Contents
from toolrig.tools.util.text import decode

Attachable = str | os.PathLike[str] | bytes | tuple[str, bytes]

SOURCE = "attachment"  # as a thread's mark
MAX_IMAGE_BYTES = 20_000_000
MAX_FILE_BYTES = 50_000_000
MAX_MESSAGE_BYTES = 100_000_000
MAX_ON_A_MESSAGE = 100

_STORED = "toolrig:"
_BLOCKS = "image image_url input_image file input_file document text-plain audio input_audio video media"
_TYPES = frozenset(_BLOCKS.split())
_OFFICE = {
    ".docx": ("word/document.xml", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    ".xlsx": ("xl/workbook.xml", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ".pptx": ("ppt/presentation.xml", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
}


class Attachment(NamedTuple):
    """`handle` names its bytes in the store, and a document's text among the results."""

    kind: str
    name: str
    mime: str
    handle: str
    extras: dict[str, Any]

    def block(self, data: bytes | None = None) -> dict[str, Any]:
        """As a LangChain content block: with its data, or naming it."""
        where = {"file_id": _STORED + self.handle} if data is None else {"base64": base64.b64encode(data).decode()}
        named = {"filename": self.name} if data is None or self.kind == "file" else {}
        return {"type": self.kind, **where, "mime_type": self.mime, **named} | (
            {"extras": self.extras} if self.extras else {}
        )


def is_attached(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(kind := block.get("type"), str) and kind in _TYPES


def has_attachments(message: BaseMessage) -> bool:
    return message.type == "human" and not isinstance(message.content, str) and any(map(is_attached, message.content))


def stored(block: Any) -> Attachment | None:
    """What a block names, if that is in the store."""
    if not is_attached(block) or not str(block.get("file_id")).startswith(_STORED):
        return None
    extras = block.get("extras") if isinstance(block.get("extras"), dict) else {}
    handle = re.sub(r"[^\w-]", "", block["file_id"].removeprefix(_STORED)[:40], flags=re.ASCII)
    return Attachment(block["type"], _plain(block.get("filename")), str(block.get("mime_type")), handle, extras)


def attachments_of(message: BaseMessage) -> Iterator[Attachment]:
    """Those whose data it names or holds, which leaves out URLs and a provider's own files."""
    for block in message.content if has_attachments(message) else ():
        with suppress(ConfigError):
            if found := stored(block):
                yield found
            elif inline := read_block(block):
                yield inline[0]


def block_for(given: Any) -> dict[str, Any]:
    """A content block for a path, for bytes, or for a name and bytes. It blocks."""
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        try:
            if not path.is_file():
                raise ConfigError(f"{str(given)[:200]} cannot be attached: there is no such file.")
            _check_size(path.name, path.stat().st_size, MAX_FILE_BYTES)
            given = path.name, path.read_bytes()
        except OSError as error:
            raise ConfigError(f"{str(given)[:200]} cannot be attached: {error.strerror}.") from None
    name, data = given if isinstance(given, tuple) and len(given) == 2 else ("", given)
    if not isinstance(name, str) or not isinstance(data, bytes):
        raise ConfigError(f"An attachment is a path, bytes, or a name and bytes, not {given!r:.80}.")
    return {**_described(name, "", data, {}).block(data), **({"filename": name} if name else {})}


def read_block(block: Any) -> tuple[Attachment, bytes] | None:
    """A block's own data, in any of the forms that LangChain knows. None if it has none."""
    if not is_attached(block) or stored(block):
        return None
    try:
        plain: Any = HumanMessage([block]).content_blocks[0]
        plain = plain.get("value", plain)
        extras = plain.get("extras") or {}
        facts = {**(extras.get("metadata") or {}), **(plain.get("metadata") or {}), **extras, **plain}
        mime, text = facts.get("mime_type") or facts.get("mimeType") or "", facts.get("base64", facts.get("data"))
        if text is None and str(facts.get("url")).startswith("data:"):
            mime, _, text = facts["url"].removeprefix("data:").partition(";base64,")
        name = str(facts.get("filename") or facts.get("name") or facts.get("title") or "")
        if text is None and "text" not in facts:
            return None
        data = facts["text"].encode() if text is None else base64.b64decode(text)
    except (ValueError, TypeError, AttributeError, LookupError):
        raise ConfigError(f"The message's {block['type']} block is malformed, or its data is not base64.") from None
    kept = {key: facts[key] for key in ("detail", "cache_control", "citations") if key in facts}
    return _described(name, str(mime).partition(";")[0], data, kept), data


def read_blocks(content: list[Any]) -> dict[int, tuple[Attachment, bytes]]:
    """By position, the data that a message's blocks hold. Raises if it is over a limit."""
    if sum(map(is_attached, content)) > MAX_ON_A_MESSAGE:
        raise ConfigError(f"A message can have at most {MAX_ON_A_MESSAGE} attachments.")
    found = {index: read for index, block in enumerate(content) if (read := read_block(block))}
    if found:
        _check_size("The message's attachments", sum(len(data) for _, data in found.values()), MAX_MESSAGE_BYTES)
    return found


def stow(contents: Contents, thread: str, message: BaseMessage) -> BaseMessage:
    """The message with the data of its attachments moved to the store. It blocks."""
    content = list(message.content)
    for index, (attachment, data) in read_blocks(content).items():
        contents.put_file(thread, attachment.handle, data)
        content[index] = attachment.block()
    return message.model_copy(update={"content": content})


def _described(name: str, mime: str, data: bytes, extras: dict[str, Any]) -> Attachment:
    """What the bytes are counts for more than what they are said to be."""
    name, suffix = _plain(name), Path(name).suffix.lower()
    if image := image_type(data):
        mime = f"image/{image}"
    elif data.startswith(b"%PDF"):
        mime = "application/pdf"
    if not suffix:
        known = next((ending for ending, (_, kind) in _OFFICE.items() if kind == mime), None)
        is_vague = mime in ("", "application/octet-stream")
        name += (suffix := known or (_suffix_for(data) if is_vague else mimetypes.guess_extension(mime)) or "")
    mime = mime or (_OFFICE[suffix][1] if suffix in _OFFICE else mimetypes.guess_type(name)[0] or "")
    media = re.match("image(?!/svg)|audio|video", mime)
    # Some names of text files, such as .ts, are those of videos too.
    kind = media[0] if media and (media[0] == "image" or not decode(data[:4096]) or len(data) < 16) else "file"
    _check_size(name, len(data), MAX_IMAGE_BYTES if kind == "image" else MAX_FILE_BYTES)
    handle = f"a-{hashlib.blake2b(data, digest_size=8).hexdigest()}"
    return Attachment(kind, name, mime or "application/octet-stream", handle, extras)


def _suffix_for(data: bytes) -> str:
    """For bytes that came with neither a name nor a type."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return next((suffix for suffix, (part, _) in _OFFICE.items() if part in archive.namelist()), ".zip")
    if data.startswith(b"PAR1"):
        return ".parquet"
    if not (lines := (decode(data[:8192]) or "").splitlines()[:5]):
        return ""
    is_table = len(lines) > 1 and any(
        {line.count(mark) for line in lines} == {lines[0].count(mark) or -1} for mark in ",;\t"
    )
    return ".csv" if is_table else ".txt"


def _plain(name: Any) -> str:
    """A name that is safe on a disk, between quotes and in a note to the model."""
    path = Path(re.sub(r"[^\w .()（）+-]", "_", re.split(r"[/\\]", str(name or ""))[-1]).strip(". ") or "attachment")
    return path.stem[:60] + path.suffix[:12]


def _check_size(name: str, size: int, limit: int) -> None:
    if not 0 < size <= limit:
        why = f"{size / 1e6:,.1f} MB is over the limit of {limit // 10**6} MB" if size else "it is empty"
        raise ConfigError(f"{name} cannot be attached: {why}.")
