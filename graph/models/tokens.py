"""How many tokens a request takes, estimated with no tokenizer. It errs on the high side."""

import string
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage

from toolrig.graph.models.definitions import definition
from toolrig.tools.pipeline.attachments import is_attached
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.util.serialise import to_json

FOR_MEDIA = 1500  # an image, or a file that the provider reads. What the provider then reports corrects it
_FRAME = 8

_DIGITS, _SIGNS, _WIDE = string.digits.encode(), string.punctuation.encode(), bytes(range(128, 256))
_KINDS = bytes.maketrans(_DIGITS + _SIGNS + _WIDE, b"0" * len(_DIGITS) + b"." * len(_SIGNS) + b"\xff" * len(_WIDE))

_tools: WeakKeyDictionary[RegisteredTool, int] = WeakKeyDictionary()


def tokens_in(text: str | bytes) -> int:
    """Four letters make a token, and so do two signs, one digit or one Chinese character."""
    kinds = (text if isinstance(text, bytes) else text.encode(errors="replace")).translate(_KINDS)
    return (3 * len(kinds) + 9 * kinds.count(b"0") + 3 * kinds.count(b".") + kinds.count(b"\xff")) // 12 + 1


def within(text: str, tokens: int) -> str:
    """The text or, if it takes more tokens, its start and its end."""
    kept, part = text, len(text) // 4
    while part and (size := tokens_in(kept)) > tokens:  # the ends may be denser than the middle
        part = min(part * tokens // size, part - 1)
        kept = f"{text[: 3 * part]} … {text[len(text) - part :]}"
    return kept


def size_of(message: BaseMessage, encoded: Any) -> int:
    if isinstance(encoded, bytes) and isinstance(message.content, str):
        return tokens_in(encoded)
    blocks = [message.content] if isinstance(message.content, str) else message.content
    text = [block for block in blocks if not is_attached(block)]
    size = tokens_in(to_json([text, message.tool_calls] if message.type == "ai" else text))  # type: ignore[attr-defined]
    return _FRAME + size + FOR_MEDIA * (len(blocks) - len(text))


def size_of_tools(tools: Sequence[RegisteredTool]) -> int:
    for entry in tools:
        if entry not in _tools:
            _tools[entry] = tokens_in(to_json(definition(entry)))
    return sum(_tools[entry] for entry in tools)
