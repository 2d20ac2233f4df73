"""The functions among a tool's options, each of which names what it wants."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any, Protocol

from toolrig.tools.arguments.validation import Arguments
from toolrig.tools.definition.context import User
from toolrig.tools.definition.handler import Handler
from toolrig.tools.definition.policy import Policy
from toolrig.tools.errors import ConfigError
from toolrig.tools.util.concurrency import call_either

_OF_THE_RUN = ("args", "user", "context")
# By option, what its function may name beside the tool's parameters.
_OFFERED = {
    **dict.fromkeys(("requires_confirmation", "preview", "fetches", "permissions"), _OF_THE_RUN),
    "undo": (*_OF_THE_RUN, "result"),
}
_ARGUMENT, _DEFAULT = "<argument>", "<default>"


class _Defined(Protocol):
    handler: Handler
    policy: Policy


def functions_of(policy: Policy) -> dict[str, Callable[..., Any]]:
    """The options that are functions, by name."""
    return {option: hook for option in _OFFERED if callable(hook := getattr(policy, option))}


def check_hooks(handler: Handler, policy: Policy) -> None:
    """Refuse a function that names something which nobody would give it."""
    for option, hook in functions_of(policy).items():
        list(_wanted(option, hook, handler))


async def call_hook(option: str, tool: _Defined, values: Arguments, **offered: Any) -> Any:
    """Call the function that is the tool's `option`. `offered` holds `user`, `context` and what else it may name."""
    hook, positional, keywords = getattr(tool.policy, option), [], {}
    wanted = list(_wanted(option, hook, tool.handler))
    for parameter, source in wanted:
        if parameter.kind is parameter.VAR_KEYWORD:
            named = {one.name for one, _ in wanted}
            keywords.update({key: value for key, value in values.items() if key not in named})
            continue
        value = None if parameter.default is parameter.empty else parameter.default
        if source == _ARGUMENT:
            value = values.get(parameter.name, value)
        elif source != _DEFAULT:
            value = dict(values) if source == "args" else offered[source]
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[parameter.name] = value
        else:
            positional.append(value)
    seconds = None if option == "undo" else max(tool.policy.timeout or 0, 30)  # an undo is timed as a call of its own
    async with asyncio.timeout(seconds):
        return await call_either(hook, *positional, **keywords)


def _wanted(option: str, hook: Callable[..., Any], handler: Handler) -> Iterator[tuple[Parameter, str]]:
    """Each of the function's parameters, and where its value comes from."""
    try:
        parameters = inspect.signature(hook).parameters
    except ValueError:
        raise ConfigError(f"The signature of its {option} function cannot be read. Wrap it in a lambda.") from None
    arguments, bound = handler.parameters["properties"], getattr(hook, "keywords", ())
    names = [name for name in parameters if not (handler.is_method and name == "self")]
    for index, name in enumerate(names):
        if (parameter := parameters[name]).kind is parameter.VAR_POSITIONAL:
            continue
        if parameter.kind is parameter.VAR_KEYWORD:
            yield parameter, _ARGUMENT
        elif option == "permissions" and index == 0 and ("user" not in parameters or name == "user"):
            yield parameter, "user"
        elif name in arguments:
            yield parameter, _ARGUMENT
        elif name in _OFFERED[option] and name not in bound:
            yield parameter, name
        elif parameter.annotation in (User, User | None, "User", "User | None"):
            yield parameter, "user"
        elif handler.parameters.get("additionalProperties"):
            yield parameter, _ARGUMENT
        elif parameter.default is not parameter.empty:
            yield parameter, _DEFAULT
        else:
            known = ", ".join(dict.fromkeys([*arguments, *_OFFERED[option]]))
            raise ConfigError(f"Its {option} function takes {name!r}, but can only be given: {known}.")
