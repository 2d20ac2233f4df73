"""What a display is given. `Run` can show itself, so displays depend on these and not on it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Generic, Literal

from langchain_core.messages import BaseMessage
from typing_extensions import TypeVar

from toolrig.graph.session.usage import Usage
from toolrig.tools.calls import Result, meta, turn_start
from toolrig.tools.decisions import Pending
from toolrig.tools.store.threads import Status
from toolrig.tools.util.serialise import jsonable

Answer = TypeVar("Answer", default=Any)


@dataclass
class RunFacts(Generic[Answer]):
    """A `Run`'s fields, which that class describes."""

    thread: str
    status: Status
    reason: str | None
    prompt: str
    answer: Answer | None
    calls: list[Result]
    pending: list[Pending]
    usage: Usage
    messages: list[BaseMessage] = field(repr=False)
    unsupported: list[str] = field(default_factory=list)

    @property
    def cautions(self) -> list[str]:
        """What the tools said about the data behind the answer, and what the provider would not let the model see."""
        replies = [meta(one) for one in self.messages[max(turn_start(self.messages), 0) :] if one.type == "ai"]
        said = [caution for notes in replies for caution in notes.get("cautions", ())]
        if any(call.cautions for call in self.calls):
            from toolrig.tools.pipeline.cautions import standing

            said[:0] = standing(self.calls, str(self.answer or ""))
        return list(dict.fromkeys(said))

    def to_dict(self) -> dict[str, Any]:
        """The run as JSON values, without its messages."""
        return {
            "thread": self.thread,
            "status": self.status,
            "reason": self.reason,
            "prompt": self.prompt,
            "answer": jsonable(self.answer),
            "unsupported": self.unsupported,
            "cautions": self.cautions,
            "calls": [call.to_dict() for call in self.calls],
            "pending": [pending.model_dump() for pending in self.pending],
            "usage": asdict(self.usage),
        }


class AnyEvent(Generic[Answer]):
    """One thing that happened in a run. For a type checker, comparing its `type` narrows it.

    - "text": `text` is the next piece of the model's reply.
    - "reasoning": `text` is the next piece of what the model thinks first, where its provider shows that.
    - "retry": the reply failed, for the reason in `text`. Discard what it had streamed.
    - "progress": the tool in `call` says in `text` how far it has got.
    - "call_start", "call_end": the tool in `call` has started, or the call has its result.
    - "end": the last event, with the `run`.
    """


@dataclass(frozen=True)
class TextEvent(AnyEvent[Any]):
    """The next piece of the model's reply or of its reasoning. With "retry", why the reply failed: discard both."""

    type: Literal["text", "reasoning", "retry"]
    text: str
    call: None = None
    run: None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON values."""
        return {"type": self.type, "text": self.text}


@dataclass(frozen=True)
class CallEvent(AnyEvent[Any]):
    """A tool has started, says how far it has got, or has a result. A call that was refused has no "call_start"."""

    type: Literal["call_start", "progress", "call_end"]
    call: Result
    text: str = ""
    run: None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON values."""
        return {"type": self.type, "call": self.call.to_dict(), **({"text": self.text} if self.text else {})}


Progress = TextEvent | CallEvent
