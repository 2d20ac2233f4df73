"""What `Agent.stream` yields."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from toolrig.facts import Answer, AnyEvent, CallEvent, Progress, TextEvent
from toolrig.run import Run
from toolrig.tools.pipeline.scope import Listener


@dataclass(frozen=True)
class EndEvent(AnyEvent[Answer]):
    """The last event. `run` is what `Agent.run` would have returned."""

    type: Literal["end"]
    run: Run[Answer]
    text: str = ""
    call: None = None

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON values."""
        return {"type": self.type, "run": self.run.to_dict()}


if TYPE_CHECKING:
    Event: TypeAlias = Progress | EndEvent[Answer]
else:  # a class, for `isinstance` and `help`
    Event = AnyEvent


def listener_for(tell: Callable[[Progress], None]) -> Listener:
    return Listener(
        on_text=lambda text: tell(TextEvent("text", text)),
        on_reasoning=lambda text: tell(TextEvent("reasoning", text)),
        on_progress=lambda call, text: tell(CallEvent("progress", call, text)),
        on_retry=lambda why: tell(TextEvent("retry", why)),
        on_start=lambda call: tell(CallEvent("call_start", copy.copy(call))),
        on_end=lambda call: tell(CallEvent("call_end", call)),
    )


async def events(run: Callable[[Listener], Coroutine[Any, Any, Run[Answer]]]) -> AsyncIterator[Event[Answer]]:
    """The events of a run, which lasts for as long as they are read."""
    queue: asyncio.Queue[Progress | None] = asyncio.Queue()
    task = asyncio.create_task(run(listener_for(queue.put_nowait)))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            yield event
        yield EndEvent("end", task.result())
    finally:
        if task.cancel():
            await asyncio.wait([task])
