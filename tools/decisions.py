"""A question for a person, and the answer."""

import time
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from toolrig.tools.safety.untrusted import visible
from toolrig.tools.util.serialise import jsonable, to_json

Reason = Literal["confirmation", "untrusted_content", "outcome_unknown", "undo_failed", "repeated", "question"]
DOUBTS = ("outcome_unknown", "undo_failed")  # what only a person can look into
ASK_USER = "ask_user"


class Query(NamedTuple):
    """What `ask_user` interrupts with."""

    question: str
    choices: list[str]


class Decision(BaseModel):
    """The answer to one `Pending`. It survives a round trip through JSON.

    Attributes:
        id: The question's.
        args, message, value: Of an edit, a rejection and an answer.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    id: str
    type: Literal["approve", "edit", "reject", "answer"]
    args: dict[str, Any] | None = None
    message: str = ""
    value: Any = None

    @model_validator(mode="after")
    def _only_an_edit_has_arguments(self) -> Self:
        if (self.type == "edit") != (self.args is not None):
            raise ValueError("an edit gives args, and no other decision does")
        return self


class Pending(BaseModel):
    """A call that waits for a person. `args` are exact; `message`, `preview` and `str()` are safe to display.

    Attributes:
        id: Names this one question, about this call with these arguments.
        reason: "confirmation", "untrusted_content", "repeated", "outcome_unknown", "undo_failed" or "question".
        message: Why the person is asked.
        preview: The effect, in the words of the tool's `preview`.
        approvers: The permission needed to decide, if any.
        value: With the reason "question", what the tool passed to `interrupt()`.
        choices: For a question of `ask_user`, the answers that the model suggests, which may be none. Otherwise None.
        created, expires: In seconds since the epoch. Once it has expired, the call counts as rejected.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    thread: str
    tool: str
    args: dict[str, Any]
    reason: Reason
    message: str
    preview: str
    approvers: str | None = None
    value: Any = None
    choices: list[str] | None = None
    created: float = Field(default_factory=time.time)
    expires: float | None = None

    def approve(self) -> Decision:
        """Let the call run, with these arguments, once. To a tool's question, this answers True."""
        return Decision(id=self.id, type="approve")

    def answer(self, value: Any) -> Decision:
        """Answer a question. The value is the result of `ask_user`, or of a tool's own `interrupt()`."""
        return Decision(id=self.id, type="answer", value=jsonable(value))

    def edit(self, /, **changes: Any) -> Decision:
        """Approve the call with some arguments changed."""
        return Decision(id=self.id, type="edit", args={**self.args, **jsonable(changes)})

    def reject(self, message: str = "") -> Decision:
        """Refuse the call or, as its requester, withdraw it. The model reads the message."""
        return Decision(id=self.id, type="reject", message=message)

    def __str__(self) -> str:
        if self.choices is not None:
            return "\n".join(filter(None, [self.message, self.preview]))
        arguments = show_arguments(self.args)
        parts = [f"{visible(self.tool)} {arguments}", self.message]
        return "\n".join(parts if self.preview == arguments else [*parts, self.preview])


def show_arguments(args: Any) -> str:
    return visible(to_json(args, indent=True))
