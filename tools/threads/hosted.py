"""Running a reply's calls in somebody else's graph, on that graph's thread."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.runtime import get_runtime
from langgraph.types import Command, interrupt

from toolrig.tools.calls import Call, Result, Slot, turn_start
from toolrig.tools.definition.context import id_of
from toolrig.tools.environment import setting
from toolrig.tools.errors import DecisionError, ToolArgumentError
from toolrig.tools.pipeline.call import run_call
from toolrig.tools.pipeline.commands import goto_in, messages_in, writes_in
from toolrig.tools.pipeline.flow import Earlier, Wait
from toolrig.tools.pipeline.scheduler import schedule
from toolrig.tools.pipeline.scope import Batch, Scope
from toolrig.tools.pipeline.scope.questions import OpenQuestions
from toolrig.tools.registry import Registry
from toolrig.tools.store import DEFAULT_STORE, Store
from toolrig.tools.threads.interrupts import interrupt_name, request, take_answer
from toolrig.tools.threads.places import place_of_host
from toolrig.tools.threads.session import Session, hold
from toolrig.tools.threads.turns import accept, turn_scope
from toolrig.tools.util import internals
from toolrig.tools.util.serialise import digest

_STORES: WeakKeyDictionary[object, Store] = WeakKeyDictionary()
_LASTING: dict[str, Store] = {}


class Request(NamedTuple):
    """One call, with the config and the context variables of the task that is to report it."""

    call: Mapping[str, Any]
    config: RunnableConfig
    variables: Context


def default_store(config: RunnableConfig) -> Store:
    """A store that lasts as long as the graph's checkpoints. One that outlived them would know a thread's name anew."""
    saver = internals.checkpointer_of(config["configurable"])
    if saver is None:
        return Store(":memory:")
    if type(saver) is InMemorySaver:
        return _STORES.get(saver) or _STORES.setdefault(saver, Store(":memory:"))
    location = setting("TOOLRIG_STORE") or DEFAULT_STORE
    return _LASTING.get(location) or _LASTING.setdefault(location, Store(location))


def messages_of(state: Any, key: str = "messages") -> list[BaseMessage]:
    """A graph's history, in which every message has an id."""
    given = state if isinstance(state, list) else state.get(key) if isinstance(state, Mapping) else getattr(state, key)
    messages = enumerate(convert_to_messages(given or []))
    return [one if one.id else one.model_copy(update={"id": digest(at, one.content)}) for at, one in messages]


async def run_requests(
    registry: Registry, store: Store, state: Mapping[str, Any], requests: Sequence[Request], **fields: Any
) -> list[Result | GraphInterrupt]:
    """What each request's task is to return or raise. They are of the latest reply, and in its order.

    `fields` are for the `Scope`.
    """
    messages, config = state["messages"], requests[0].config
    can_wait = internals.checkpointer_of(config["configurable"]) is not None
    place = place_of_host(config, messages)
    if not can_wait:
        fields["questions"] = OpenQuestions(place.thread)
    async with hold(registry, place, store=store, queue=True, **fields) as session:
        reply = next(one for one in reversed(messages) if isinstance(one, AIMessage))
        runtime: Any = requests[0].variables.run(lambda: get_runtime())
        await session.follow(messages, was_edited=not can_wait)
        start = max(turn_start(messages), 0)
        if messages[start].id != session.memo.get("turn"):
            session.thread.check_open_to(id_of(place.user))
        session.memo["hosted"] = True
        await accept(session, messages, start)
        session.end("stopped", "interrupted")
        await session.save()
        scope = turn_scope(session, messages, start, runtime.context)
        key = key_of(messages[start], reply)
        await session.drop_questions([one for one in scope.questions if not one.top_slot.startswith(key)])
        refusal = await _take_answer(session, scope, requests[0])

        stored = await store.run(store.contents.steps, place.thread, str(reply.id))
        finished = {slot: Result.from_record(record) for slot, record in stored.items()}
        batch = Batch(scope, state, config, runtime, scope.mark.untrusted_by, finished=finished, may_route=True)
        with session.stop:
            ends = await _run(batch, reply, key, requests)
        session.end("waiting" if scope.questions else "done")
        return _outcomes(session, scope, requests, ends, refusal)


def key_of(turn: BaseMessage, reply: AIMessage) -> str:
    """What the slots of a reply's calls begin with. `turn` is the user's message before it."""
    return digest(turn.id, reply.id, [call["id"] for call in reply.tool_calls])


async def _run(batch: Batch, reply: AIMessage, key: str, requests: Sequence[Request]) -> list[Result | Wait | None]:
    """Schedule the requests behind the reply's earlier calls. None stands for those that a question keeps back."""
    scope, given = batch.scope, {one.call["id"]: one for one in requests}
    sent: list[Any] = [*reply.tool_calls, *reply.invalid_tool_calls]
    sent += [one.call for one in requests if one.call["id"] not in {call["id"] for call in sent}]
    calls = []
    for index, one in enumerate(sent):
        one, slot = given[one["id"]].call if one["id"] in given else one, Slot.of(key, index)
        if one["id"] in given or slot in batch.finished:
            calls.append(Call(one["id"], one["name"] or "", one["args"], slot, str(reply.id), _fault(reply, one)))
        elif len(given) > sum(call.id in given for call in calls) and scope.questions.waits_at(slot):
            return [None] * len(requests)

    async def start(call: Call, earlier: Earlier, _: object) -> Result | Wait:
        own = replace(batch, config=given[call.id].config) if call.id in given else batch
        return await run_call(own, call, earlier)

    ends = dict(zip((call.id for call in calls), await schedule(scope.tools, calls, start), strict=True))
    if len(requests) < len(sent) or any(isinstance(end, Wait) for end in ends.values()):  # more is to come
        for call in calls:
            if isinstance(end := ends[call.id], Result) and call.slot not in batch.finished:
                await scope.store.run(
                    scope.store.contents.put_step, scope.thread, call.reply, call.slot, end.to_record()
                )
    ended = {call.slot for call in calls if isinstance(ends[call.id], Result)}
    await scope.questions.forget([one for one in scope.questions if one.top_slot in ended])
    return [ends[one.call["id"]] for one in requests]


def _fault(reply: AIMessage, call: Mapping[str, Any]) -> ToolArgumentError | None:
    if not isinstance(call["args"], Mapping):
        return ToolArgumentError("The arguments are not valid JSON, so the call did not run.")
    # LangChain's clients complete JSON that was cut off.
    ending = reply.response_metadata.get("finish_reason") or reply.response_metadata.get("stop_reason") or ""
    if str(ending).lower() in ("length", "max_tokens") and call["id"] == [{"id": None}, *reply.tool_calls][-1]["id"]:
        return ToolArgumentError("The reply was cut off in this call's arguments, so it did not run.")
    return None


def _answers(ask: Callable[[], Any]) -> tuple[list[Any], GraphInterrupt]:
    """The answers that a task has had, which it hears again each time it restarts, and its next interrupt."""
    answers = []
    while True:
        try:
            answers.append(ask())
        except GraphInterrupt as raised:
            return answers, raised


async def _take_answer(session: Session, scope: Scope, speaker: Request) -> DecisionError | None:
    """The first call that waits speaks for all, so on a resume it is the first to come back."""
    if not (waiting := scope.questions.undecided()):
        return None
    answers, raised = _answers(lambda: speaker.variables.run(interrupt, None))
    asked, _, unanswered = session.memo.get("asked", "").partition(" ")
    if answers and asked == interrupt_name(speaker.config, waiting) and unanswered != raised.args[0][0].id:
        try:
            await take_answer(session, scope, speaker.config, answers[-1])
        except DecisionError as error:
            return error
    return None


def _outcomes(
    session: Session, scope: Scope, requests: Sequence[Request], ends: Sequence[Result | Wait | None], refusal: Any
) -> list[Result | GraphInterrupt]:
    speaker = next((one for one, end in zip(requests, ends, strict=True) if isinstance(end, Wait)), None)
    silent = spoken = GraphInterrupt(())
    if speaker:
        waiting = scope.questions.undecided()
        _, spoken = _answers(lambda: speaker.variables.run(interrupt, request(session, refusal)))
        session.memo["asked"] = f"{interrupt_name(speaker.config, waiting)} {spoken.args[0][0].id}"

    def task(one: Request | None) -> object:
        return one and one.config["configurable"]["checkpoint_ns"]

    pairs = zip(requests, ends, strict=True)
    return [end if isinstance(end, Result) else spoken if task(one) == task(speaker) else silent for one, end in pairs]


def as_update(
    results: Sequence[Result], state: Mapping[str, Any], config: RunnableConfig, key: str = "messages"
) -> Any:
    """The results as messages or, if a tool returned a `Command`, as one."""
    messages: list[BaseMessage] = [result.to_message() for result in results]
    if not (commands := [command for result in results for command in result.commands]):
        return messages
    messages += messages_in(commands)
    if upward := [command for command in commands if command["parent"]]:  # the parent may not have seen the call
        update = {**dict(writes_in(upward, None)), key: [*state["messages"], *messages]}
        return Command(graph=Command.PARENT, update=update, goto=goto_in(upward))
    writes = [*writes_in(commands, config), (key, messages)]
    return Command(update=dict(writes) if len(dict(writes)) == len(writes) else writes, goto=goto_in(commands))
