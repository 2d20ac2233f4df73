"""What a model is sent of the images and files on a message: themselves where it takes them, or else their text."""

import base64
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages

from toolrig.graph.models.base import Model
from toolrig.graph.models.presets import is_named
from toolrig.graph.session.turns import Turn
from toolrig.prompts import prompt
from toolrig.tools.calls import meta
from toolrig.tools.errors import ConfigError, StoreError, ToolrigError
from toolrig.tools.pipeline.attachments import SOURCE, Attachment, has_attachments, is_attached, stored, stow
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.pipeline.shape import image_type
from toolrig.tools.safety.untrusted import strip_invisible, wrap
from toolrig.tools.threads.session import Session
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.serialise import digest, well_formed

MAX_SHOWN = 40_000
MAX_TOOL_IMAGE_BYTES = 5_000_000


class Media(NamedTuple):
    """Something that is sent as it is, and that the provider may therefore refuse.

    Attributes:
        key: Names it in the thread's `unseen`.
        lacks: What the user is told if it is left out. Empty if its text then takes its place.
    """

    key: str
    position: int
    lacks: str

    def is_needed(self, turn_start: int) -> bool:
        """To answer without what the latest message is about would mislead, unless its text can take its place."""
        return self.position == turn_start and bool(self.lacks)


async def stowed(session: Session, input: Any) -> Any:
    """A graph's input with the attached data moved to the store, since checkpoints would each keep a copy.

    Another graph's messages stay whole, for its other nodes.
    """
    given = input.get("messages") if isinstance(input, dict) and not session.place.visit else None
    if not given or not any(map(has_attachments, messages := convert_to_messages(_listed(given)))):
        return input
    contents, thread = session.store.contents, session.thread.name
    kept = await in_thread(lambda: [stow(contents, thread, one) if has_attachments(one) else one for one in messages])
    return {**input, "messages": kept}


def _listed(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def tool_images(scope: Scope, paths: list[str]) -> list[dict[str, Any]]:
    """The content blocks for images that tools have returned. It blocks."""
    images = (scope.store.contents.image(scope.thread, path) for path in paths)
    return [
        {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{base64.b64encode(data).decode()}"}}
        for data in images
        if (kind := image_type(data)) and len(data) <= MAX_TOOL_IMAGE_BYTES
    ]


class Unpacked:
    """A user's message as one model is sent it. Making it blocks.

    Args:
        clip: How many characters of each document to show, if the context is short.

    Attributes:
        is_cut: The rest of some document has to be read by its handle.
    """

    def __init__(self, turn: Turn, model: Model, message: BaseMessage, position: int, clip: int | None) -> None:
        self._scope, self._unseen, self._clip = turn.scope, turn.memo.get("unseen", ()), clip
        self._takes_pdfs = model.profile.get("pdf_inputs", is_named(model.name, "take_pdfs")) and clip is None
        self._position, self._language = position, turn.scope.tools.language
        self._message, self._is_one = message, sum(map(is_attached, message.content)) == 1
        self.media: list[Media] = []
        self.is_cut = False
        parts = [part for block in message.content for part in self._parts(block)]
        texts = [one if isinstance(one, str) else one["text"] for one in parts if _is_text(one)]
        blocks = [{"type": "text", "text": one} if isinstance(one, str) else one for one in parts]
        # Some providers take no list of blocks at all.
        self.message = message.model_copy(
            update={"content": "\n\n".join(texts) if len(texts) == len(parts) else blocks}
        )

    def _parts(self, block: Any) -> list[Any]:
        if not is_attached(block):
            return [block] if block else []
        contents, thread = self._scope.store.contents, self._scope.thread
        try:
            block = stow(contents, thread, HumanMessage([block])).content[0]
        except ConfigError as error:  # it has come into the history by a way that could not refuse it
            return [self._say("attached_unseen", name=block["type"], why=error)]
        if not (file := stored(block)):
            return [block if self._as_it_is(digest(block), block["type"], "") else self._unsent(block["type"], "")]
        if table := meta(self._message).get("placed", {}).get(file.handle):
            return [self._say("attached_table", name=file.name, table=table)]
        text, why = self._text(file) if file.kind == "file" else ("", "")
        is_wanted = not text or (self._takes_pdfs and file.mime == "application/pdf")
        if is_wanted and not (data := contents.image(thread, file.handle)):
            why = self._say("attached_gone")
        elif is_wanted and self._as_it_is(file.handle, "" if text else file.name, why):
            label = [] if self._is_one else [self._say("attached", name=file.name)]
            return [*label, file.block(data)]
        return [self._shown(file, text) if text else self._unsent(file.name, why)]

    def _as_it_is(self, name: str, lacks: str, why: str) -> bool:
        """Whether it is sent so, which it is until the provider has refused it."""
        if (key := f"{self._message.id}/{name}") in self._unseen:
            return False
        self.media.append(Media(key, self._position, f"{lacks} ({why.rstrip('.')})" if why else lacks))
        return True

    def _text(self, file: Attachment) -> tuple[str, str]:
        """Its text, which is read only once, or else why it has none."""
        contents, thread = self._scope.store.contents, self._scope.thread
        if known := contents.result(thread, file.handle):
            return known[0], ""
        from toolrig.graph.exchange.documents import text_of

        try:
            text = text_of(file.name, data) if (data := contents.image(thread, file.handle)) else ""
        except StoreError:
            raise
        except ToolrigError as error:
            return "", str(error)
        if text := self._scope.redact(strip_invisible(well_formed(text))):
            contents.put_result(thread, file.handle, text, SOURCE)
        return text, ""

    def _shown(self, file: Attachment, text: str) -> str:
        size = MAX_SHOWN if self._clip is None else min(self._clip, MAX_SHOWN)
        shown = f"{self._say('attached', name=file.name)}\n{wrap(text[:size], SOURCE)}"
        self.is_cut |= len(text) > size
        rest = self._say("clipped", shown=size, handle=file.handle)
        return f"{shown}\n{rest}" if len(text) > size else shown

    def _unsent(self, name: str, why: str) -> str:
        return self._say("attached_unseen", name=name, why=why or self._say("attached_refused"))

    def _say(self, key: str, **fields: object) -> str:
        return prompt(key, self._language, **fields)


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or (part.get("type") == "text" and part.keys() == {"type", "text"})
