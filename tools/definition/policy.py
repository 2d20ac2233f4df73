"""A tool's options: what it may do, who may use it, and when a person is asked."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field, InstanceOf, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic refuses the stock one on 3.11

from toolrig.tools.errors import ConfigError
from toolrig.tools.safety.masking import mask_patterns


@dataclass(frozen=True)
class Preview:
    """What a `preview` function may return in place of plain text.

    `binds` is a fingerprint of the outside state that the text describes, such as a file's hash. An approved
    call is refused if the fingerprint has changed by the time that it runs.
    """

    text: str
    binds: str = ""


def _rate(text: str) -> str:
    from limits import parse_many

    if not all(rate.amount for rate in parse_many(text)):
        raise ValueError
    return text


_Function = Callable[..., Any]
_Names = str | InstanceOf[Collection[str]]
_Switch = Annotated[bool, "True or False"]
_Declared = Annotated[bool | None, "True or False"]
_Hook = Annotated[_Function | None, "a function"]
_Name = Annotated[str | None, "a name"]


class Options(TypedDict, total=False):
    """The keywords that `tool` and `policies=` take, each with what it must be. `Policy` has their defaults."""

    read_only: _Declared
    idempotent: _Switch
    requires_confirmation: Annotated[bool | _Function | None, "a bool or a function"]
    approvers: Annotated[str | None, "the name of one permission"]
    preview: _Hook
    undo: _Hook
    untrusted: _Declared
    fetches: _Hook
    timeout: Annotated[float | None, Field(gt=0), "a positive number of seconds, or None"]
    retries: Annotated[int, Field(ge=0), "a whole number, 0 or more"]
    rate_limit: Annotated[Annotated[str, AfterValidator(_rate)] | None, 'a rate such as "60/minute"']
    max_concurrency: Annotated[int | None, Field(ge=1), "a whole number, 1 or more"]
    isolate: _Switch
    permissions: Annotated[_Names | _Function | None, "names or a function"]
    category: _Name
    namespace: _Name
    keywords: Annotated[str, "text"]
    pinned: _Switch
    version: Annotated[str | int | float | None, "a name or a number"]
    cost: Annotated[float, Field(ge=0), "a number, 0 or more"]
    mask: Annotated[bool | _Names | None, "True, or the kinds of data to hide"]


@dataclass(frozen=True)
class Policy:
    """A tool's options.

    The functions among them may be sync or async. Each names the tool's parameters that it wants, `args` for all of
    them as a dict, and `user` and `context` for the run's. `fetches` returns the URL that a call would request, or
    None if its host is allowed. `undo` may also name `result`, the value that the call returned.
    """

    read_only: bool | None = None
    idempotent: bool = False
    requires_confirmation: bool | Callable[..., Any] | None = None
    approvers: str | None = None
    preview: Callable[..., Any] | None = None
    undo: Callable[..., Any] | None = None
    untrusted: bool | None = None
    fetches: Callable[..., Any] | None = None
    timeout: float | None = 30.0
    retries: int = 2
    rate_limit: str | None = None
    max_concurrency: int | None = None
    isolate: bool = False
    permissions: str | Collection[str] | Callable[..., Any] | None = None
    category: str | None = None
    namespace: str | None = None
    keywords: str = ""
    pinned: bool = False
    version: str | int | float | None = None
    cost: float = 0.0
    mask: bool | str | Collection[str] = False

    @property
    def repeatable(self) -> bool:
        return bool(self.read_only or self.idempotent)

    def updated(self, options: Mapping[str, Any]) -> "Policy":
        """A copy with these options, which are checked."""
        if not options:
            return self
        known = Options.__annotations__
        for name in options.keys() - known:
            near = get_close_matches(name, known, 1) or sorted(known)
            raise ConfigError(f"There is no tool option {name!r}. Did you mean {', '.join(near)}?")
        try:
            _validator().validate_python(dict(options), strict=True)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            expected = known[name].__metadata__[-1]
            raise ConfigError(f"The option {name} must be {expected}, not {options[name]!r}.") from None
        mask_patterns(options.get("mask", False))
        policy = replace(self, **options)
        if policy.undo and policy.read_only:
            raise ConfigError("The option undo is for writes, and cannot go with read_only=True.")
        return policy


@cache
def _validator() -> TypeAdapter[Options]:
    return TypeAdapter(Options)
