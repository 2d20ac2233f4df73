"""Running one tool, with its timeout and its retries."""

import asyncio
import contextvars
import math
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from functools import partial

from toolrig.tools.arguments.validation import Arguments
from toolrig.tools.calls import Result
from toolrig.tools.errors import MAX_RETRY_WAIT, ToolError, ToolExecutionError, ToolTimeoutError, backoff
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.outcome import Outcome, awaited, called
from toolrig.tools.util.concurrency import in_thread, post, start_thread
from toolrig.tools.util.internals import before_exit

_GRACE_SECONDS = 0.2
_STAYING = "toolrig-write"


class _Write(asyncio.Task[Outcome]):
    """`asyncio.run` ends by stopping its loop, cancelling every task, and waiting for them. This one finishes."""

    def cancel(self, msg: object = None) -> bool:
        return self.get_loop().is_running() and super().cancel(msg)


class Execution:
    """The attempts at one call.

    Attributes:
        job: The latest attempt. After a timeout or a cancellation it may still be running.
        timed_out: The latest attempt ran out of time.
        is_awaited: The run still waits for the job.
        must_finish: A cancellation does not reach the job, since half a write is worse than a whole one. A sub-agent
            is stopped, and its own writes finish.
    """

    def __init__(self, entry: RegisteredTool, values: Arguments, context: contextvars.Context) -> None:
        self.entry, self.values, self.context = entry, values, context
        self.job: Future[Outcome] | asyncio.Future[Outcome] | None = None
        self.timed_out = self.is_awaited = False
        self.must_finish = entry.is_write and not entry.sub_agent
        self._stop: Callable[[], object] | None = None
        self._deadline = math.inf

    def left_running(self) -> asyncio.Future[bool] | None:
        """If the job goes on although its run has stopped, what ends when it does or has had its time."""
        if not (self.must_finish and self.job) or self.job.done() or self.timed_out:
            return None
        seconds = self.entry.policy.timeout and max(self._deadline - time.monotonic(), 0.001)
        return asyncio.create_task(_wait(self.job, seconds))

    def see_out(self, record: Callable[[], None]) -> Future[None]:
        """Have `record` called when the job ends, for which nobody waits any more."""
        assert self.job
        ended = threading.Event()
        self.job.add_done_callback(lambda _: ended.set())

        def record_when_ended() -> None:
            ended.wait()
            record()

        recorded = start_thread(record_when_ended)
        if self.must_finish and not self.timed_out:
            before_exit(wait_for_writes)
            threading.Thread(target=self._stay, args=[ended, recorded], name=_STAYING, daemon=False).start()
        return recorded

    def _stay(self, ended: threading.Event, recorded: Future[None]) -> None:
        """Keep the process alive until the write is recorded, or has had its time."""
        while not ended.wait(0.05):
            if isinstance(self.job, asyncio.Future) and _has_ended(self.job.get_loop()):
                ended.set()
            elif time.monotonic() > self._deadline:
                if self._stop:
                    self._stop()
                if not ended.wait(_GRACE_SECONDS):
                    return
        wait([recorded])

    async def run(self, result: Result, admit: Callable[[], Awaitable[None]]) -> Outcome:
        """Make attempts for as long as that is safe and may help. `admit` raises if there is no room for another."""
        policy = self.entry.policy
        uncertain = False
        while True:
            result.attempts += 1
            outcome = await self._attempt()
            error = outcome.error
            if error is None:
                return outcome
            error.uncertain = uncertain = uncertain or error.uncertain
            again = policy.repeatable
            if self.timed_out:  # a read is not tried again, so that the timeout is all that its caller waits
                again = policy.idempotent and self.job is not None and self.job.done()
            pause = backoff(result.attempts, error.retry_after)
            if not (again and error.retryable and result.attempts <= policy.retries and pause <= MAX_RETRY_WAIT):
                return outcome
            await asyncio.sleep(pause)
            try:
                await admit()
            except ToolError:
                return outcome

    async def _attempt(self) -> Outcome:
        handler, policy, loop = self.entry.handler, self.entry.policy, asyncio.get_running_loop()
        self.is_awaited = True
        if policy.isolate:
            from toolrig.tools.pipeline.isolation import Child

            child = await in_thread(Child, handler.function, self.values)
            try:
                await in_thread(child.prepare)
            except BaseException as error:
                child.kill()
                if isinstance(error, ToolError):
                    return Outcome(error=error)
                raise
            self.job, self._stop = start_thread(child.run), child.kill
        elif handler.is_async:
            start = _Write if self.must_finish else asyncio.create_task
            self.job = start(awaited(handler.function, self.values), context=self.context)
            self._stop = partial(post, loop, self.job.cancel)
        else:
            self.job = start_thread(lambda: self.context.copy().run(called, handler.function, self.values, loop))
        self._deadline, self.timed_out = time.monotonic() + (policy.timeout or math.inf), False
        try:
            self.timed_out = not await _wait(self.job, policy.timeout)
        finally:
            self.is_awaited = False
            if self._stop and not self.job.done() and (self.timed_out or not self.must_finish):
                self._stop()
                await _wait(self.job, _GRACE_SECONDS)
        if self.timed_out:
            return Outcome(error=ToolTimeoutError(f"{self.entry.name} timed out after {policy.timeout:g} s."))
        return outcome_of(self.job) or Outcome(error=ToolExecutionError("The tool was cancelled.", uncertain=True))


def wait_for_writes() -> None:
    """Block until the writes that this process's stopped runs left under way are recorded, or have had their time."""
    for thread in threading.enumerate():
        if thread.name == _STAYING:
            thread.join()


def outcome_of(job: Future[Outcome] | asyncio.Future[Outcome]) -> Outcome | None:
    """What a job came to, or None if it was cancelled, killed or left on a loop that has ended."""
    return None if not job.done() or job.cancelled() or job.exception() else job.result()


def _has_ended(loop: asyncio.AbstractEventLoop) -> bool:
    return loop.is_closed() or not (loop.is_running() or threading.main_thread().is_alive())


async def _wait(job: Future[Outcome] | asyncio.Future[Outcome], seconds: float | None) -> bool:
    """Whether the job ends in time. Unlike `asyncio.wait_for`, this never waits for a job that ignores cancellation."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    job.add_done_callback((lambda _: post(loop, wake)) if isinstance(job, Future) else lambda _: wake())
    timer = loop.call_later(seconds, wake) if seconds else None
    try:
        await woken
    finally:
        if timer:
            timer.cancel()
    return job.done()
