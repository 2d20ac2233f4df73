"""Questions put to people, and their decisions. They are kept here, where no client of the graph can forge one."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from toolrig.tools.calls import Slot
from toolrig.tools.decisions import Decision, Pending
from toolrig.tools.store.engines.base import Engine, Statement


class Question(BaseModel):
    """A `Pending`, with all that its answer is bound to.

    Attributes:
        attempt: How many claims the call's slot had. A further claim spends the approval.
        binds: The preview's fingerprint of the outside world.
        asker, via, origin: For a sub-agent's call: its thread, the tools that lead to it, and the first one's slot.
        ending: How it came to be rejected, if that was not the decision of somebody who could have approved it.
    """

    pending: Pending
    reply: str
    slot: str
    attempt: int
    version: str | None
    binds: str
    asker: str = ""
    via: tuple[str, ...] = ()
    origin: str = ""
    decision: Decision | None = None
    approver: str | None = None
    ending: Literal["withdrawn", "expired"] | None = None

    @property
    def top_slot(self) -> str:
        """The slot of the reply's own call that waits for this, itself or in one of the calls that it makes."""
        return Slot(self.origin or self.slot).top


@dataclass
class Questions:
    engine: Engine

    def of(self, thread: str) -> list[Question]:
        sql = "SELECT question, decision FROM toolrig_approvals WHERE thread = ? ORDER BY created"
        return [_read(*row) for row in self.engine.query(sql, thread)]

    def waiting(self) -> list[tuple[Pending, str | None]]:
        """What waits in every thread, oldest first, with the thread's owner."""
        rows = self.engine.query(
            "SELECT question, owner FROM toolrig_approvals JOIN toolrig_threads USING (thread) "
            "WHERE decision IS NULL ORDER BY created"
        )
        return [(question.pending, owner) for text, owner in rows if not (question := _read(text)).decision]

    def add(self, question: Question) -> None:
        row = (question.pending.id, question.pending.thread, question.model_dump_json(), question.pending.created)
        self.engine.execute("INSERT INTO toolrig_approvals VALUES (?, ?, ?, NULL, ?)", *row)

    def decide(self, questions: Sequence[Question], audit: Statement) -> None:
        rows = [(one.model_dump_json(include={"decision", "approver", "ending"}), one.pending.id) for one in questions]
        self.engine.write(("UPDATE toolrig_approvals SET decision = ? WHERE id = ? AND decision IS NULL", rows), audit)

    def remove(self, questions: Sequence[Question]) -> None:
        self.engine.write(("DELETE FROM toolrig_approvals WHERE id = ?", [[one.pending.id] for one in questions]))


def _read(text: str, decision: str | None = None) -> Question:
    """Whoever reads a question after its time finds it rejected, so nothing has to run at that moment."""
    question = Question.model_validate({**json.loads(text), **json.loads(decision or "{}")})
    expires = question.pending.expires
    if question.decision is None and expires is not None and expires <= time.time():
        question.decision, question.ending = question.pending.reject(), "expired"
    return question
