"""Typed errors. A `ToolError` becomes a call's result; the others are raised to the program."""

import contextlib
import errno
import random
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any, ClassVar

MAX_RETRY_WAIT = 60.0


class ToolrigError(RuntimeError):
    """Base of every error that Toolrig raises. Its message is fit to show to a person."""


class ConfigError(ToolrigError, ValueError):
    """A tool, option or setting is wrong."""


class MissingExtraError(ToolrigError, ImportError):
    """An optional dependency is not installed."""


class StoreError(ToolrigError):
    """The store cannot be opened, read or written."""


class ThreadNotFoundError(ToolrigError, LookupError):
    """No thread has that name."""


class ThreadBusyError(ToolrigError):
    """Another runner holds the thread."""


class RunCancelledError(ToolrigError):
    """Somebody has cancelled a run that is a part of another graph. Invoke that graph with None to go on."""


class ThreadAccessError(ToolrigError, PermissionError):
    """The thread belongs to another user."""


class ThreadWaitingError(ToolrigError):
    """Never raised: a thread takes messages while its calls wait."""


class DecisionError(ToolrigError, ValueError):
    """A decision is stale, repeated, malformed or not this user's to make. Nothing was recorded."""


class ToolError(ToolrigError):
    """A failed call. The model reads the message, the hint and whether a retry can help.

    Args:
        message: What failed.
        hint: What to try instead.
        retryable: The failure is transient, so a read-only or idempotent call is tried again.
        retry_after: Seconds that the service asked to wait.
        uncertain: The effect of a write may have happened all the same.
        untrusted: The message quotes outside text, so it marks the thread as an `untrusted` tool's result does.
    """

    kind: ClassVar[str] = "execution"
    message = hint = ""
    retryable = uncertain = untrusted = False
    retry_after: float | None = None

    def __init__(
        self,
        message: str = "",
        *,
        hint: str = "",
        retryable: bool | None = None,
        retry_after: float | None = None,
        uncertain: bool | None = None,
        untrusted: bool = False,
    ) -> None:
        super().__init__(message)
        self.message, self.hint, self.retry_after = str(message), hint, parse_retry_after(str(retry_after))
        self.untrusted = untrusted
        if retryable is not None:
            self.retryable = retryable
        if uncertain is not None:
            self.uncertain = uncertain


class ToolNotFoundError(ToolError):
    """The tool, or the thing that it was asked for, does not exist."""

    kind = "not_found"


class ToolArgumentError(ToolError):
    """The arguments are wrong: the caller can mend them."""

    kind = "argument"


class ToolExecutionError(ToolError):
    """The tool itself failed."""


class ToolConnectionError(ToolError):
    """The connection failed. Pass `uncertain=False` if the request certainly never left."""

    kind = "connection"
    retryable = uncertain = True


class ToolTimeoutError(ToolError):
    """No answer came in time."""

    kind = "timeout"
    retryable = uncertain = True


class ToolRateLimitError(ToolError):
    """Too many calls."""

    kind = "rate_limit"
    retryable = True


class ToolPermissionError(ToolError):
    """The user or the tool may not do this."""

    kind = "permission"


class ToolApprovalError(ToolError):
    """The call needs a person, and there is nobody to ask."""

    kind = "approval_required"


class ToolRejectedError(ToolError):
    """A person said no."""

    kind = "rejected"


class ToolSkippedError(ToolError):
    """The call never started, because something that it needs did not finish."""

    kind = "skipped"


ERROR_TYPES = {error.kind: error for error in ToolError.__subclasses__()}

# HTTP clients share no base class, and importing them all to compare types would slow every start.
_TIMEOUTS = {"TimeoutError", "Timeout", "TimeoutException", "APITimeoutError", "ReadTimeoutError"}
_DROPS = {
    "ConnectionError", "NetworkError", "RemoteProtocolError", "ProxyError", "ClientConnectionError",
    "ClientPayloadError", "APIConnectionError", "ChunkedEncodingError", "ProtocolError", "IncompleteRead",
    "URLError", "gaierror", "SSLEOFError", "SMTPServerDisconnected", "HTTPClientError", "ReadError",
}  # fmt: skip
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN, errno.ENETRESET)
_DRIVERS = {"OperationalError", "InterfaceError"}  # databases use these for bad SQL too, so the message decides
_DROPPED = re.compile("connect|server", re.IGNORECASE)


def parse_retry_after(header: str | None) -> float | None:
    """Seconds to wait, from a Retry-After header in either of its forms."""
    with contextlib.suppress(TypeError, ValueError):
        return max(0.0, float(header or ""))
    with contextlib.suppress(TypeError, ValueError):
        return max(0.0, parsedate_to_datetime(header or "").timestamp() - time.time())
    return None


def backoff(attempt: int, retry_after: float | None, first: float = 0.2) -> float:
    """Seconds to wait after the `attempt`th failure: exponential with jitter, and never less than was asked."""
    return max(retry_after or 0.0, min(first * 2.0 ** (attempt - 1), 8.0) * random.uniform(0.75, 1.25))


def http_error(status: int, message: str, retry_after: str | None = None) -> ToolError:
    """The typed error for an HTTP status."""
    wait = parse_retry_after(retry_after)
    if status == 429:
        return ToolRateLimitError(message, retry_after=wait)
    if status == 408 or status >= 500:
        return ToolExecutionError(message, retryable=status != 501, retry_after=wait, uncertain=status >= 500)
    types = {**dict.fromkeys((401, 402, 403), ToolPermissionError), **dict.fromkeys((404, 410), ToolNotFoundError)}
    return types.get(status, ToolArgumentError)(message)


def http_response_of(error: BaseException) -> tuple[int, str | None] | None:
    """The status and Retry-After header that an HTTP client's exception carries, if any."""
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        meta = response.get("ResponseMetadata", {})
        status, headers = meta.get("HTTPStatusCode"), meta.get("HTTPHeaders")
    else:
        source = error if response is None else response
        status = getattr(source, "status_code", None) or getattr(source, "status", None)
        headers = getattr(source, "headers", None)
    if not isinstance(status, int) or not 400 <= status < 600:
        return None
    return status, headers.get("retry-after") if headers else None


def as_tool_error(error: BaseException) -> ToolError:
    """Classify whatever a tool raised."""
    if isinstance(error, BaseExceptionGroup):
        members = [as_tool_error(member) for member in error.exceptions]
        return next((member for member in members if member.uncertain), members[0])
    if isinstance(error, ToolError):
        if error.kind == "execution" and "uncertain" not in vars(error):
            error.uncertain = _lost_the_answer(error)
        return error
    message = str(error) if isinstance(error, ToolrigError) else f"{type(error).__name__}: {error}".removesuffix(": ")
    names = {base.__name__ for base in type(error).__mro__}
    typed: ToolError
    if response := http_response_of(error):
        typed = http_error(response[0], message, response[1])
    elif names & _TIMEOUTS:
        typed = ToolTimeoutError(message)
    elif (
        names & _DROPS or getattr(error, "errno", None) in _NO_ROUTE or (names & _DRIVERS and _DROPPED.search(message))
    ):
        typed = ToolConnectionError(message)
    elif isinstance(error, PermissionError):
        typed = ToolPermissionError(message)
    elif isinstance(error, FileNotFoundError):
        typed = ToolNotFoundError(message)
    else:
        typed = ToolExecutionError(message, uncertain=_lost_the_answer(error))
    typed.__cause__ = error
    return typed


def _lost_the_answer(error: BaseException) -> bool:
    """Whether the error wraps a dropped connection, or another failure that leaves an effect in doubt."""
    cause = error.__cause__ or error.__context__
    return cause is not None and cause is not error and as_tool_error(cause).uncertain
