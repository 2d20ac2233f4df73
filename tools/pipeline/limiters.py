"""A tool's rate limit, concurrency limit and circuit breaker."""

import asyncio
import contextlib
import functools
import inspect
import re
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from typing import Any, TypeVar

from toolrig.tools.arguments.validation import Arguments
from toolrig.tools.definition.context import User
from toolrig.tools.definition.tool import Tool
from toolrig.tools.environment import extra, setting
from toolrig.tools.errors import ToolError, ToolExecutionError, ToolRateLimitError
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.forks import PerProcess

T = TypeVar("T")
LeftRunning = Callable[[], asyncio.Future[Any] | None]

MAX_RATE_WAIT = 2.0
FAILURES_TO_TRIP = 5
OPEN_SECONDS = 30.0
MAX_FAILING = 10_000

_HOST = re.compile(r"(?:\w+://)?([\w.:@\[\]-]*[.:][\w.:@\[\]-]+)(?:[/?#]|$)")


class SharedSemaphore:
    """A semaphore that any number of event loops can share. Users take turns, so one's queue holds up no other."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._lock = threading.Lock()
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}  # by user, in the order of their turns

    async def __aenter__(self) -> None:
        await self._acquire("")

    async def __aexit__(self, *_: object) -> None:
        self._release()

    @contextlib.asynccontextmanager
    async def held_by(self, user: str, left_running: LeftRunning) -> AsyncIterator[None]:
        """Work that is left running at the end of the block keeps the slot."""
        await self._acquire(user)
        try:
            yield
        finally:
            if work := left_running():
                work.add_done_callback(lambda _: self._release())
            else:
                self._release()

    async def _acquire(self, user: str) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            waiter = asyncio.get_running_loop().create_future()
            (queue := self._queues.setdefault(user, deque())).append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            with self._lock:
                if waiter in queue:
                    queue.remove(waiter)
                    if not queue:
                        del self._queues[user]
                    raise
            self._release()  # the slot had been handed over already
            raise

    def _release(self) -> None:
        with self._lock:
            if not self._queues:
                self._free += 1
                return
            user = next(iter(self._queues))
            waiter = (queue := self._queues.pop(user)).popleft()
            if queue:
                self._queues[user] = queue
            waiter.get_loop().call_soon_threadsafe(lambda: None if waiter.done() else waiter.set_result(None))


class RateLimit:
    """A moving window, which processes share through Redis if TOOLRIG_REDIS_URL is set."""

    def __init__(self, name: str, rates: str, redis_url: str | None) -> None:
        self._name, self._text, self._url = name, rates, redis_url
        self._lock = threading.Lock()

    async def take(self) -> None:
        """Wait if there is room soon, and otherwise say when there will be."""
        deadline = time.monotonic() + MAX_RATE_WAIT
        while wait := await in_thread(self._try):
            if time.monotonic() + wait > deadline:
                raise ToolRateLimitError(f"{self._name} is limited to {self._text}.", retry_after=wait)
            await asyncio.sleep(wait)

    @functools.cached_property
    def _window(self) -> tuple[Any, Any]:
        from limits import parse_many
        from limits.storage import MemoryStorage
        from limits.strategies import MovingWindowRateLimiter

        return MovingWindowRateLimiter(_redis(self._url) if self._url else MemoryStorage()), parse_many(self._text)

    def _try(self) -> float:
        with self._lock:
            window, rates = self._window
            try:
                full = [rate for rate in rates if not window.test(rate, "toolrig", self._name)]
                full = full or [rate for rate in rates if not window.hit(rate, "toolrig", self._name)]
                resets = [window.get_window_stats(rate, "toolrig", self._name).reset_time for rate in full]
            except Exception as error:
                raise ToolExecutionError(f"The rate limit cannot be checked: {error}", retryable=True) from error
        return max(max(resets) - time.time(), 0.01) if resets else 0.0


@functools.cache
def _redis(url: str) -> Any:
    with extra("redis"):
        import redis  # noqa: F401
    from limits.storage import storage_from_string

    return storage_from_string(url, socket_timeout=5, socket_connect_timeout=5)


class Breaker:
    """Refuses a user's calls for a while after several in a row have failed, then lets one through to test.

    The failures of a tool that fetches URLs are the sites', so each site is counted apart.
    """

    def __init__(self, name: str, fetches: bool) -> None:
        self._name, self._fetches = name, fetches
        self._failing: dict[Hashable, tuple[int, float]] = {}  # how many in a row, and when to try again

    def check(self, user: User | None, values: Arguments) -> None:
        if not self._failing:
            return
        key = self._key(user, values)
        failures, until = self._failing.get(key, (0, 0.0))
        if failures < FAILURES_TO_TRIP:
            return
        if (wait := until - time.monotonic()) > 0:
            name = " for ".join([self._name, *key[1:]])
            raise ToolExecutionError(
                f"{name} is unavailable: its last {failures} calls failed, so its circuit breaker is open.",
                hint="Use another tool, or tell the user.",
                retryable=True,
                retry_after=wait,
            )
        self._failing[key] = failures, time.monotonic() + OPEN_SECONDS

    def note(self, user: User | None, values: Arguments, error: ToolError | None) -> None:
        if not (error or self._failing):
            return
        key = self._key(user, values)
        failures, _ = self._failing.pop(key, (0, 0.0))
        # Bad input says nothing about the tool's health.
        broken = error and error.kind in ("execution", "connection", "timeout")
        if error and broken and not isinstance(error.__cause__, ValueError | LookupError | ArithmeticError):
            if len(self._failing) >= MAX_FAILING:
                self._failing = dict(list(self._failing.items())[MAX_FAILING // 2 :])
            self._failing[key] = failures + 1, time.monotonic() + OPEN_SECONDS

    def _key(self, user: User | None, values: Arguments) -> tuple[str, ...]:
        texts = [value for value in values.values() if isinstance(value, str)] if self._fetches else []
        hosts = [found[1].rpartition("@")[2].lower() for text in texts if (found := _HOST.match(text[:300].strip()))]
        return user.id if user else "", *hosts


class Limits:
    """A tool's limits. Those on rate and concurrency belong to the process, and so outlast an agent.

    Tools share them if they have the same name, code and limit, as a toolkit's do when each request makes it anew.
    """

    def __init__(self, tool: Tool) -> None:
        self.breaker = Breaker(tool.name, bool(tool.policy.fetches))
        self._tool, self._code = tool, _code_of(tool.handler.function)
        self._redis_url = setting("TOOLRIG_REDIS_URL") if tool.policy.rate_limit else None

    @property
    def rate(self) -> RateLimit | None:
        rates = self._tool.policy.rate_limit
        return self._shared(RateLimit, self._tool.name, rates, self._redis_url) if rates else None

    def slots_for(self, user: User | None, left_running: LeftRunning) -> contextlib.AbstractAsyncContextManager[None]:
        if not (most := self._tool.policy.max_concurrency):
            return contextlib.nullcontext()
        return self._shared(SharedSemaphore, most).held_by(user.id if user else "", left_running)

    def _shared(self, kind: Callable[..., T], *args: Any) -> T:
        key, limits = (self._tool.name, self._code, args), _limits.get()
        limit: T = limits.get(key) or limits.setdefault(key, kind(*args))
        return limit


_limits: PerProcess[dict[Hashable, Any]] = PerProcess(dict)


def _code_of(function: Any) -> object:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return getattr(function, "__code__", type(function))
