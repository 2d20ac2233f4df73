"""The program's `hooks=`, and calling a function with what it names."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from toolrig.tools.errors import ConfigError
from toolrig.tools.util.concurrency import call_either

OF_THE_RUN = ("user", "context", "thread")
# What each method may name. Its first parameter may also take the first of these under any name.
POINTS = {
    "before_model": ("request", "messages", "step"),
    "after_model": ("reply", "messages"),
    "before_call": ("call", "tool", "args"),
    "after_call": ("result",),
    "on_pending": ("pending",),
}


@dataclass
class ProposedCall:
    """What `before_call` is shown. It may change `args`."""

    tool: str
    args: dict[str, Any]


class Naming:
    """A function, sync or async, that is given what its parameters name."""

    def __init__(self, label: str, function: Callable[..., Any], offered: Sequence[str], first: str = "") -> None:
        self._function, self._wanted = function, dict[str, str]()
        for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
            if parameter.kind is parameter.VAR_KEYWORD:
                self._wanted |= {one: one for one in offered if one not in self._wanted}
            elif name in offered or (first and not index and parameter.kind is parameter.POSITIONAL_OR_KEYWORD):
                self._wanted[name] = name if name in offered else first
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                raise ConfigError(f"{label} takes {name!r}, but can only be given: {', '.join(offered)}.")

    async def __call__(self, **offered: Any) -> Any:
        return await call_either(self._function, **{name: offered[source] for name, source in self._wanted.items()})


class Hooks(dict[str, list[Naming]]):
    """By point, the methods to call in order. A point that has none is absent."""

    @classmethod
    def of(cls, objects: Iterable[object]) -> "Hooks":
        hooks = cls()
        for one in objects:
            label = type(one).__name__
            for name in dir(one):
                if (
                    name not in POINTS
                    and (meant := get_close_matches(name, POINTS, 1, 0.8))
                    and not hasattr(one, *meant)
                ):
                    raise ConfigError(f"The hook {label} has {name}, which is never called. Did you mean {meant[0]}?")
            if isinstance(one, type) or not (points := [point for point in POINTS if hasattr(one, point)]):
                raise ConfigError(f"A hook is an object with any of {', '.join(POINTS)}, not {one!r:.80}.")
            for point in points:
                method = Naming(f"{label}.{point}", getattr(one, point), POINTS[point] + OF_THE_RUN, POINTS[point][0])
                hooks.setdefault(point, []).append(method)
        return hooks

    def within(self, outer: "Hooks") -> "Hooks":
        """A sub-agent's hooks, followed by those of its caller that are about calls."""
        points = [point for point in outer if not point.endswith("_model")]
        return Hooks({**self, **{point: [*self.get(point, ()), *outer[point]] for point in points}})
