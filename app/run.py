"""`Run`: the view of one turn of a thread, the same from any process."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage

from toolrig.facts import Answer, RunFacts
from toolrig.graph.checkpoint import stored_state
from toolrig.graph.exchange.replies import calls_of
from toolrig.graph.session.output import FINAL_ANSWER, Outputs
from toolrig.graph.session.usage import Usage
from toolrig.graph.state import Paused, is_answer, open_reply, paused_reply
from toolrig.tools.calls import Result, Slot, is_from_user, meta, results_in, turn_start
from toolrig.tools.decisions import Pending
from toolrig.tools.definition.context import User
from toolrig.tools.errors import ThreadNotFoundError
from toolrig.tools.store import Store
from toolrig.tools.store.started import started_writes
from toolrig.tools.store.threads import Thread
from toolrig.tools.threads.session import check_access


@dataclass
class Run(RunFacts[Answer]):
    """What came of a user's message so far.

    Attributes:
        thread: Pass it to `run` or `resume` to go on.
        status: "done", "waiting" for a person, "running" or "stopped".
        prompt: The user's latest message.
        reason: Why a run is "stopped": "max_steps", "max_tokens", "max_cost", "length", "content_filter",
            "no_answer", "model_error", "cancelled", "interrupted" or "crash".
        answer: The final text, or a value of the type given as `output`. None until the run is done.
        calls: The calls that have a result, in order. A plan's steps are in its `steps`. A write that is under way is
            among them as `running`, and one that was interrupted with an error that says so.
        pending: The thread's open questions. A run that is done has those of calls that were deferred.
        messages: The whole thread.
        unsupported: In a run about data, the answer's figures that neither a result nor the user backs.
    """

    def whole(self, call: Result) -> str:
        """The whole text of a call's result, of which `view` may show only the start and the end."""
        store: Store | None = vars(self).get("_store")
        return (store.contents.with_whole(self.thread, copy(call)) if store else call).whole or call.view

    def to_frame(self, call: int | None = None) -> Any:
        """A call's table as a pandas DataFrame: that of `calls[call]` or, by default, the last that there is."""
        from toolrig.display.frames import to_frame

        return to_frame(self.calls, call, self.whole)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_store"}

    def _repr_html_(self) -> str:
        from toolrig.display import render

        return render(self)


def find_thread(store: Store, name: str) -> Thread:
    if not (thread := store.threads.get(name)):
        raise ThreadNotFoundError(f"There is no thread named {name}.")
    return thread


def read_run(checkpointer: Any, store: Store, name: str, user: User | None, outputs: Outputs) -> Run[Any]:
    """A thread's latest run, read from the store."""
    thread = find_thread(store, name)
    pending = [question.pending for question in check_access(store, thread, user) if question.decision is None]
    run = stored_view(store, thread, stored_state(checkpointer, name), pending, outputs)
    for call in run.calls:
        call.images = [store.contents.image_file(name, path) for path in call.images]
    return run


def stored_view(
    store: Store,
    thread: Thread,
    state: Mapping[str, Any],
    pending: list[Pending],
    outputs: Outputs,
    message_id: str | None = None,
) -> Run[Any]:
    """Like `view`, with what only the store has: whole results, finished steps, and writes that have started."""
    paused = paused_reply(state)
    if paused:
        steps = store.contents.steps(thread.name, paused["reply"])
        paused = {**paused, "finished": {**steps, **paused["finished"]}}
    run = view(thread, state["messages"], paused, pending, outputs, message_id)
    if thread.status in ("running", "stopped") and run.status == thread.status:
        run.calls = _with_writes(store, thread, run)
    vars(run)["_store"] = store
    return run


def _with_writes(store: Store, thread: Thread, run: Run[Any]) -> list[Result]:
    """The run's calls, and the writes that have started but whose results have not reached the thread's messages."""
    told = {meta(one).get("late") for one in run.messages}
    ids = {one["slot"]: one["id"] for one in thread.memo.get("deferred", ()) if one["slot"] not in told}
    if (position := open_reply(run.messages)) is not None:
        ids |= {call.slot: call.id for call in calls_of(cast(AIMessage, run.messages[position]), position)}
    ended = {call.id for call in run.calls if not call.waiting}
    writes = {}
    for slot, write in started_writes(store, thread.name, ids).items() if ids else ():
        top = Slot(slot).top
        write.id = ids[top] + slot.removeprefix(top)
        if not {write.id, ids[top]} & ended:
            writes[write.id] = write
    return [*(writes.pop(call.id, call) for call in run.calls), *writes.values()]


def view(
    thread: Thread,
    messages: list[BaseMessage],
    paused: Paused | None,
    pending: list[Pending],
    outputs: Outputs,
    message_id: str | None = None,
) -> Run[Any]:
    """The turn that began with `message_id`, or the latest."""
    if not messages:
        return Run(thread.name, thread.status, thread.reason or None, "", None, [], [], Usage(), [])
    latest = max(turn_start(messages), 0)
    start = next((i for i, one in enumerate(messages) if one.id == message_id), latest) if message_id else latest
    end = next((i for i in range(start + 1, len(messages)) if is_from_user(messages[i])), len(messages))
    turn, status, reason = messages[start:end], thread.status, thread.reason
    last = next((one for one in reversed(turn) if "late" not in meta(one) or is_answer(one)), turn[-1])
    if start != latest:  # the thread's record speaks only of its latest turn
        deferred = {one["slot"] for one in thread.memo.get("deferred", ())}
        waits = any(meta(one).get("waiting") in deferred for one in turn)
        status, reason = ("done", "") if is_answer(last) else ("waiting", "") if waits else ("stopped", "interrupted")
        pending, paused = pending if waits else [], None
    elif status == "waiting" and is_answer(last):  # what waits is deferred
        status = "done"
    answer = meta(last).get("answer", str(last.text)) if status == "done" else None
    if schema := meta(turn[0]).get("output"):
        answer = outputs.parse(schema, answer)
    calls = _calls(turn, paused)
    usage = Usage().add(turn, paused)
    prompt, unsupported = str(turn[0].text), meta(last).get("unsupported", []) if status == "done" else []
    return Run(thread.name, status, reason or None, prompt, answer, calls, pending, usage, messages, unsupported)


def _calls(turn: Sequence[BaseMessage], paused: Paused | None) -> list[Result]:
    is_typed = "output" in meta(turn[0])
    calls = [call for call in results_in(turn) if not (is_typed and call.tool == FINAL_ANSWER)]
    finished = paused["finished"] if paused else {}
    slots = sorted(
        (Slot(slot) for slot in finished if Slot(slot).parent not in finished), key=lambda s: s.index_in_reply
    )
    return calls + [Result.from_record(finished[slot]) for slot in slots]
