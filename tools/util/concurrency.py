"""Threads and the background loop: how sync and async code reach each other."""

import asyncio
import atexit
import contextlib
import contextvars
import inspect
import queue
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from toolrig.tools.util.forks import PerProcess

T = TypeVar("T")

_IDLE_SECONDS = 30
_CLEANUP_SECONDS = 5


class _Workers:
    """Daemon threads, as many as there are slow jobs. A stuck one neither starves later jobs nor blocks exit.

    One thread at a time is summoned, and summons the next if jobs remain. So a burst of quick jobs wakes few.
    """

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._idle: list[None] = []  # a token for each thread that waits to be woken
        self._may_summon: list[None] = [None]  # a token while no thread is on its way

    def start(self, job: Callable[[], None]) -> None:
        self._jobs.append(job)
        self._summon()

    def _summon(self) -> None:
        # Tokens and not a lock, because a server that watches for blocking calls refuses a contended lock.
        if self._jobs and _take(self._may_summon):
            if _take(self._idle):
                self._wake.put(None)
                return
            try:
                threading.Thread(target=self._work, name="toolrig-worker", daemon=True).start()
            except RuntimeError:  # the system has no more threads, so the job waits for one that is busy
                self._may_summon.append(None)

    def _work(self) -> None:
        while True:
            self._may_summon.append(None)
            while job := self._next():
                job()
                del job
            self._idle.append(None)
            if not self._sleep():
                return

    def _next(self) -> Callable[[], None] | None:
        try:
            return self._jobs.popleft()
        except IndexError:
            return None
        finally:
            self._summon()

    def _sleep(self) -> bool:
        """Wait to be summoned. False if nobody has for a while."""
        while True:
            try:
                self._wake.get(timeout=_IDLE_SECONDS)
                return True
            except queue.Empty:
                if _take(self._idle):
                    return False


def _take(tokens: list[None]) -> bool:
    try:
        tokens.pop()
    except IndexError:
        return False
    return True


_workers = PerProcess(_Workers)


def background_loop() -> asyncio.AbstractEventLoop:
    """The one long-lived loop on which sync entry points run."""
    return _background.get()[0]


def _start_loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="toolrig-loop", daemon=True)
    thread.start()
    return loop, thread


_background = PerProcess(_start_loop)


def start_thread(function: Callable[[], T]) -> Future[T]:
    """Start a function on a worker thread, with the caller's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            future.set_result(context.run(function))
        except BaseException as error:
            future.set_exception(error)

    _workers.get().start(job)
    return future


_posted: WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[deque[Callable[[], object]], list[None]]] = (
    WeakKeyDictionary()
)


def post(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Like `call_soon_threadsafe`, with one system call for a whole burst."""
    callbacks, may_wake = _posted.get(loop) or _posted.setdefault(loop, (deque(), [None]))

    def drain() -> None:
        may_wake.append(None)
        while callbacks:
            callbacks.popleft()()

    callbacks.append(callback)
    if _take(may_wake):
        with contextlib.suppress(RuntimeError):  # the loop has closed, and nobody waits any more
            loop.call_soon_threadsafe(drain)
            return
    if loop.is_closed():
        callbacks.clear()


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like `asyncio.to_thread`, on threads that never queue and never block exit."""
    return await asyncio.wrap_future(start_thread(lambda: function(*args, **kwargs)))


async def call_either(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop and wait. Ctrl-C cancels it, and lets it clean up first."""
    loop, loop_thread = _background.get()
    if threading.current_thread() is loop_thread:  # an async tool called a sync entry point
        return start_thread(lambda: asyncio.run(coroutine)).result()
    finished = threading.Event()

    async def tracked() -> T:
        try:
            return await coroutine
        finally:
            finished.set()

    future = asyncio.run_coroutine_threadsafe(tracked(), loop)
    try:
        return future.result()
    except BaseException:
        if future.cancel():
            finished.wait(_CLEANUP_SECONDS)
        raise


def iterate_sync(items: AsyncIterator[T]) -> Iterator[T]:
    """Iterate on the background loop. Closing the iterator, or Ctrl-C, cancels the source."""
    ready: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()
    finished = threading.Event()

    async def pump() -> None:
        try:
            async for item in items:
                ready.put((item,))
        finally:
            finished.set()
            ready.put(None)

    future = asyncio.run_coroutine_threadsafe(pump(), background_loop())
    try:
        while entry := ready.get():
            yield entry[0]
        future.result()
    finally:
        if future.cancel():
            finished.wait(_CLEANUP_SECONDS)


class PerLoop(Generic[T]):
    """One resource, such as an HTTP client, for each process's event loops. It is closed as its loop shuts down."""

    def __init__(self, create: Callable[[], T], close: Callable[[T], Awaitable[object]]) -> None:
        self._create, self._close = create, close
        self._held: PerProcess[dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None]]]] = PerProcess(dict)

    async def get(self) -> T:
        loop, held = asyncio.get_running_loop(), self._held.get()
        if loop not in held:
            resource = self._create()
            keeper = self._keep(loop, resource)
            held[loop] = resource, keeper
            await anext(keeper)
        return held[loop][0]

    async def _keep(self, loop: asyncio.AbstractEventLoop, resource: T) -> AsyncGenerator[None]:
        # A loop finalises its async generators as it shuts down, which is the only hook that it offers.
        try:
            yield
        finally:
            if self._held.get().pop(loop, None):
                await self._close(resource)


@atexit.register
def _close_resources() -> None:
    if background := _background.peek():
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(background[0].shutdown_asyncgens(), background[0]).result(2)
