"""One scheduler for a reply's calls, a plan's steps and a composite's: each starts as soon as it may."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from toolrig.tools.arguments.validation import validate
from toolrig.tools.calls import Call, Result
from toolrig.tools.definition.steps import MAX_NESTING, Step
from toolrig.tools.errors import ToolArgumentError
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.flow import CLEAR, Earlier, Wait
from toolrig.tools.pipeline.scope.toolbox import Toolbox
from toolrig.tools.util.serialise import to_json


class Kind(IntEnum):
    READ = 0
    UNDECLARED = 1
    WRITE = 2


@dataclass
class Footprint:
    """How a call may interfere with others. `subjects` are first arguments: a path, an order id."""

    kind: Kind = Kind.READ
    subjects: set[str] = field(default_factory=set)


def footprint(tools: Toolbox, call: Call, depth: int = 0) -> Footprint:
    entry = tools.find(call)
    if entry is None or not isinstance(call.args, Mapping) or depth > MAX_NESTING:
        return Footprint()
    handler, subjects = entry.handler, subjects_of(entry, call)
    if not handler.is_plan:
        return Footprint(_kind(entry, call), subjects)
    steps: Sequence[Step] = []
    with contextlib.suppress(Exception):  # the pipeline reports a bad plan
        steps = (
            list(handler.steps) or handler.function(**validate(call.args, handler.parameters, handler.check)[1]).steps
        )
    parts = [footprint(tools, step.call(call), depth + 1) for step in steps]
    if not handler.steps:
        subjects = subjects.union(*(part.subjects for part in parts))
    return Footprint(max((part.kind for part in parts), default=Kind.READ), subjects)


def subjects_of(entry: RegisteredTool, call: Call) -> set[str]:
    name = next(iter(entry.handler.parameters["properties"]), "")
    first = call.args.get(name) if isinstance(call.args, Mapping) else None
    return set() if first is None else {first if isinstance(first, str) else to_json(first, sort=True)}


def _kind(entry: RegisteredTool, call: Call) -> Kind:
    policy = entry.policy
    if policy.read_only is not None:
        return Kind.READ if policy.read_only else Kind.WRITE
    # A failed write can stop the later steps only if they have not started.
    surely_writes = policy.requires_confirmation or policy.approvers or policy.idempotent or policy.undo
    return Kind.WRITE if call.origin == "composite" or (call.origin == "plan" and surely_writes) else Kind.UNDECLARED


def predecessors(footprints: Sequence[Footprint]) -> list[list[int]]:
    """For each call, the earlier calls that must end before it starts, leaving out those that others imply."""
    order: list[list[int]] = []
    write: list[int] = []  # the latest declared write
    since_write: list[int] = []
    changed: dict[str, int] = {}  # by subject: the latest undeclared call, and the reads since
    read: dict[str, list[int]] = {}
    for index, one in enumerate(footprints):
        if one.kind is Kind.WRITE:
            order.append(since_write or write)
            write, since_write, changed, read = [index], [], {}, {}
            continue
        before = [*write, *(changed[subject] for subject in one.subjects if subject in changed)]
        for subject in one.subjects:
            if one.kind is Kind.READ:
                read.setdefault(subject, []).append(index)
            else:
                before += read.pop(subject, [])
                changed[subject] = index
        order.append(before)
        since_write.append(index)
    return order


async def schedule(
    tools: Toolbox,
    calls: Sequence[Call],
    start: Callable[[Call, Earlier, dict[str, Result | Wait]], Awaitable[Result | Wait]],
    needs: Sequence[Sequence[int]] = (),
) -> list[Result | Wait]:
    """Start each call when those before it are through, with what came of those that it `needs`, by slot."""
    if len(calls) == 1:
        return [await start(calls[0], CLEAR, {})]
    footprints = [footprint(tools, call) for call in calls]
    order = predecessors(footprints)
    tasks: list[asyncio.Task[tuple[Result | Wait, Earlier]]] = []

    async def run(index: int) -> tuple[Result | Wait, Earlier]:
        call, earlier = calls[index], CLEAR
        inputs = {calls[needed].slot: (await tasks[needed])[0] for needed in (needs[index] if needs else ())}
        for before in order[index]:
            earlier = earlier.plus((await tasks[before])[1])
        end = await start(call, earlier, inputs)
        if isinstance(end, Wait):
            return end, earlier.plus(Earlier(waiting=True))
        if not (end.error and footprints[index].kind):
            return end, earlier  # those that follow this call also follow what it did
        is_garbled = call.origin == "caller" and isinstance(call.fault, ToolArgumentError)
        return end, earlier.plus(Earlier(garbled=frozenset([end.tool])) if is_garbled else Earlier(failed=end.tool))

    tasks.extend(asyncio.create_task(run(index)) for index in range(len(calls)))
    try:
        return [end for end, _ in await asyncio.gather(*tasks)]
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise
