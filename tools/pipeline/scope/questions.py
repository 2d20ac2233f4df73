"""A thread's open questions."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from toolrig.tools.calls import Call
from toolrig.tools.decisions import Pending
from toolrig.tools.store import Store
from toolrig.tools.store.approvals import Question
from toolrig.tools.store.engines.base import Statement


class OpenQuestions:
    """The questions about a thread's unfinished calls, its sub-agents' included.

    With no store they last no longer than their calls, so a call cannot wait for its answer.
    """

    def __init__(self, thread: str, store: Store | None = None, stored: Iterable[Question] = ()) -> None:
        self.thread, self._store = thread, store
        self._questions = {(question.reply, question.slot): question for question in stored}

    def __iter__(self) -> Iterator[Question]:
        return iter(self._questions.values())

    def __len__(self) -> int:
        return len(self._questions)

    @property
    def can_wait(self) -> bool:
        return self._store is not None

    def about(self, call: Call) -> Question | None:
        return self.at(call.reply, call.slot)

    def at(self, reply: str, slot: str) -> Question | None:
        return self._questions.get((reply, slot))

    def within(self, slots: Collection[str]) -> list[Question]:
        """Those about these calls of the model's, and about the calls that they make."""
        return [one for one in self if one.top_slot in slots]

    def waits_at(self, slot: str) -> bool:
        """Whether a reply's call waits, itself or in one of the calls that it makes."""
        return any(one.decision is None for one in self.within({slot}))

    def undecided(self) -> list[Pending]:
        return [question.pending for question in self if question.decision is None]

    async def add(self, question: Question) -> None:
        self._questions[question.reply, question.slot] = question
        if self._store:
            await self._store.run(self._store.questions.add, question)

    async def save_decisions(self, questions: Sequence[Question], audit: Statement) -> None:
        assert self._store
        await self._store.run(self._store.questions.decide, questions, audit)

    async def forget(self, questions: Sequence[Question]) -> None:
        for question in questions:
            del self._questions[question.reply, question.slot]
        if self._store and questions:
            await self._store.run(self._store.questions.remove, questions)
