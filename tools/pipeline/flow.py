"""What the stages work on, and what each of them can decide."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from enum import Enum
from typing import Any, NamedTuple

from toolrig.prompts import prompt
from toolrig.tools.calls import Call, Checked, Result
from toolrig.tools.errors import ToolError
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.execution import Execution
from toolrig.tools.pipeline.outcome import Outcome
from toolrig.tools.pipeline.scope import Batch, Enclosing, Scope
from toolrig.tools.pipeline.scope.ledger import Review
from toolrig.tools.store.approvals import Question
from toolrig.tools.store.ledger import Claim


class Move(Enum):
    GO = "on to the next stage"
    DONE = "the result is complete, so on to the record"
    RETRY = "the ledger changed under the call, so back to the first stage"


GO, DONE, RETRY = Move.GO, Move.DONE, Move.RETRY


class Wait(NamedTuple):
    """The call has no result yet: it, or one before it, waits for a person. `spent` has its cost so far."""

    spent: Result


class Replay(NamedTuple):
    """The ledger has the call's result. Unless `own`, an identical call left it, and the model never saw it."""

    claim: Claim
    own: bool


Next = Move | Wait | Replay


class Earlier(NamedTuple):
    """What became of the calls that this one must follow.

    Attributes:
        waiting: One of them waits, so this one may ask its question but not start.
        failed: The tool of a write among them that failed or was rejected.
        garbled: The tools of writes among them whose arguments could not be read.
    """

    waiting: bool = False
    failed: str = ""
    garbled: frozenset[str] = frozenset()

    def plus(self, other: "Earlier") -> "Earlier":
        return Earlier(self.waiting or other.waiting, self.failed or other.failed, self.garbled | other.garbled)

    def stopping(self, tool: str) -> str:
        """What stops a write with this tool. Its own garbled call does not: models send those again at once."""
        return self.failed or min(self.garbled - {tool}, default="")


CLEAR = Earlier()
RunCall = Callable[[Batch, Call, Earlier], Awaitable[Result | Wait]]


class CallRun:
    """One pass of a call through the stages. Each stage adds what it learns.

    Attributes:
        run_call: Runs the calls that this one makes: a plan's steps, or those of sandboxed code.
        held: What lasts until the result is shaped: concurrency slots, and a trace's span.
        found: The tool, if there is one of that name. It is `entry` once the user may use it.
        started: The claim of an earlier start of this very call, which gave no result.
        refusal: Why a call that was `started` could not start again, should somebody approve that.
        is_declined: A new message has taken the place of a decision on it.
        notes: For the model, after the result.
    """

    entry: RegisteredTool
    checked: Checked
    outcome: Outcome
    found: RegisteredTool | None = None
    started: Claim | None = None
    refusal: ToolError | None = None
    is_declined = False
    review = Review()
    question: Question | None = None
    claim: Claim | None = None
    execution: Execution | None = None
    inside: Enclosing | None = None

    def __init__(self, batch: Batch, call: Call, earlier: Earlier, run_call: RunCall) -> None:
        self.batch, self.call, self.earlier, self.run_call = batch, call, earlier, run_call
        self.scope: Scope = batch.scope
        self.result = Result(call.id, call.name, call.args, repairs=list(call.repairs))
        self.held = AsyncExitStack()
        self.notes: list[str] = []

    def say(self, key: str, **values: Any) -> str:
        """A note to the model, in the thread's language."""
        return prompt(key, self.scope.tools.language, **values)
