"""What a tool can ask for by type, and what it can give back beside its value."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, ConfigDict, Field

from toolrig.prompts import Language
from toolrig.tools.calls import Result


class User(BaseModel):
    """Who a run acts for. A parameter of this type is injected, and the model never sees it.

    Args:
        id: Owns the user's threads, and names them in the audit trail.
        permissions: The names that tools' `permissions` and `approvers` ask for.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    id: str = Field(min_length=1)
    permissions: frozenset[str] = frozenset()

    def __init__(self, id: str, permissions: Any = frozenset(), **unknown: Any) -> None:
        super().__init__(id=id, permissions=permissions, **unknown)


def id_of(user: User | None) -> str | None:
    return user.id if user else None


class Lease(Protocol):
    async def is_valid(self) -> bool:
        """False if the thread has been deleted since."""


@dataclass(frozen=True)
class CallContext:
    """The call in progress. A parameter of this type is injected, and the model never sees it.

    Attributes:
        thread: The thread's name, or "" for a call outside any thread.
        context: Whatever the program passed as `context=`.
        idempotency_key: The same on every attempt at one write, and different for every other call.
        tools: Lists the tools that this run may use, by name.
        call: `await call(name, args)` runs a read-only tool through the pipeline, with nobody to ask.
        binds: The `Preview.binds` that a person approved, or "". Compare it again under the tool's own lock.
        cautions: Lists what the tools have said so far about the data in this conversation.
        unsupported: `unsupported(text)` lists the figures that nothing in a conversation about data backs. It blocks.
        own_file: `own_file(path)` has a file or folder removed when the thread is deleted. It blocks.
        lease: `await lease(on_end)` has `on_end` called soon after any process deletes the thread.
        progress: `progress(text)` tells whoever watches the run how far the call has got. It never blocks.
        language: "en" or "zh", by what the user writes.
    """

    thread: str
    user: User | None
    context: Any
    idempotency_key: str
    tools: Callable[[], Mapping[str, Any]] = field(repr=False)
    call: Callable[[str, dict[str, Any]], Awaitable[Result]] = field(repr=False)
    cautions: Callable[[], list[str]] = field(repr=False)
    unsupported: Callable[[str], list[str]] = field(repr=False)
    own_file: Callable[[Path], None] = field(repr=False)
    lease: Callable[[Callable[[], object]], Awaitable[Lease]] = field(repr=False)
    progress: Callable[[Any], None] = field(repr=False, default=lambda text: None)
    binds: str = ""
    language: Language = "en"


@dataclass(frozen=True)
class ToolOutput:
    """A return value with extras.

    Attributes:
        value: The result itself.
        images: Image files or bytes. Notebooks show them, and so do models that take images.
        links: URLs that came from a search hit or a fetched page, which the thread may then fetch unasked.
        artifact: Kept on the LangChain `ToolMessage`, and never shown to the model.
        cautions: Sentences on what may make the result mislead. They reach the person in `run.cautions`, and the
            model reads each once in a thread.
    """

    value: Any
    images: Sequence[Path | bytes] = ()
    links: Sequence[str] = ()
    artifact: Any = None
    cautions: Sequence[str] = ()
