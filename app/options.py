"""The options of `Agent.run` and `Agent.resume`, and the message that they become."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.store.base import BaseStore

from toolrig.graph.models.base import TOOL_MODES
from toolrig.graph.session.config import AgentConfig
from toolrig.graph.session.turns import today, turn_options
from toolrig.graph.state import new_id
from toolrig.tools.calls import META
from toolrig.tools.definition.context import User
from toolrig.tools.definition.tool import ToolLike
from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.attachments import Attachable, block_for, read_blocks
from toolrig.tools.pipeline.scope import Decider
from toolrig.tools.util.serialise import well_formed

Prompt = str | HumanMessage | dict[str, Any] | Sequence[str | dict[str, Any] | HumanMessage | PathLike[str] | bytes]

_KINDS: dict[str, tuple[Any, str]] = {
    "user": (User, "a toolrig.User"),
    "config": (Mapping, "a dict, as LangChain's config is"),
    "attachments": (list | tuple, "a list of paths or bytes"),
    "thread": (str, "text"),
    "request_id": (str | int | UUID, "text"),
    "tool_choice": (str | BaseTool | Callable, '"auto", "none", "required" or a tool\'s name'),
    "tools": (Iterable, "a list of the agent's tools, or of their names"),
    "system_prompt": (str | SystemMessage | Callable, "text, a SystemMessage or a function"),
    "approve": (Callable, "a function that takes a Pending"),
    "policies": (Mapping, 'options by name pattern, such as {"get_*": {"read_only": True}}'),
    "prices": (Mapping, 'prices by model name, such as {"my-model": (0.5, 1.5)}'),
    "hooks": (list | tuple, "a list of objects"),
    "state_schema": (type, "a class, such as a TypedDict"),
    "memory": (BaseStore, "a LangGraph BaseStore, such as InMemoryStore()"),
    "fallbacks": (list | tuple, "a list of models"),
    **dict.fromkeys(("parallel_tool_calls", "plans"), (bool, "True or False")),
}


class ResumeOptions(TypedDict, total=False):
    """
    Attributes:
        user: Who is calling. A thread that a user started is closed to everybody else, except to approve.
        context: Anything for tools to read. It is not stored, so pass it again to `resume`.
        config: LangChain's config: callbacks, tags, `configurable`.
    """

    user: User | None
    context: Any
    config: RunnableConfig | None


class RunOptions(ResumeOptions, total=False):
    """
    Attributes:
        attachments: Images and files for the message: each a path, bytes, or a name and bytes.
        thread: The conversation to add to. By default a new one.
        request_id: A second `run` with this id returns or continues the first, and repeats nothing.
        tools: The agent's tools that this message may use, as names or as the tools themselves.
        tool_choice: "auto", "none", "required" or a tool's name. The last two force the first step only.
        parallel_tool_calls: False asks for one call at a time, and runs them so.
        timezone: The user's, such as "Asia/Shanghai". By default this machine's.
    """

    attachments: Sequence[Attachable] | None
    thread: str | None
    request_id: str | None
    tools: Iterable[str | ToolLike] | None
    tool_choice: str | None
    parallel_tool_calls: bool | None
    timezone: str | None


def check_options(options: Mapping[str, Any], known: Any) -> None:
    names = known.__optional_keys__
    if unknown := options.keys() - names:
        raise TypeError(f"There is no option {min(unknown)!r}. The options are: {', '.join(sorted(names))}.")
    check_kinds(**options)


def check_kinds(**arguments: Any) -> None:
    """Refuse an argument of the wrong kind at once, before it can fail deep inside a run."""
    for name, value in arguments.items():
        if value is not None and name in _KINDS and not isinstance(value, _KINDS[name][0]):
            raise ConfigError(f"{name} must be {_KINDS[name][1]}, not {value!r:.80}.")


def deciders_of(approve: Callable[..., Any] | None) -> list[Decider]:
    return [Decider(f"code:{getattr(approve, '__name__', 'approve')}", approve)] if approve else []


class _Unread(NamedTuple):
    attachment: Any


def content_of(prompt: Any, attachments: Any = None) -> Any:
    """The content of the one user message that a prompt stands for. `user_message` reads its files."""
    parts = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
    if any(map(_is_message, parts)):
        try:
            (message,) = convert_to_messages(parts)
        except (ValueError, NotImplementedError):
            message = None
        if not isinstance(message, HumanMessage):
            raise ConfigError(
                "`run` takes one user message, and the thread keeps the earlier ones. Give instructions as "
                'Agent(system_prompt=…), and a whole history as agent.graph.invoke({"messages": […]}).'
            )
        return content_of(message.content, attachments)
    kinds = (str | PathLike | bytes) if isinstance(prompt, list | tuple) else str
    if not all(isinstance(part, kinds) or (isinstance(part, dict) and "type" in part) for part in parts):
        raise ConfigError(f"The message must be text, or a list of content blocks, not {prompt!r:.80}.")
    parts = [_Unread(part) if isinstance(part, PathLike | bytes) else part for part in parts]
    if attachments:
        return [
            *(well_formed(one) if isinstance(one, str) else one for one in parts if one),
            *map(_Unread, attachments),
        ]
    if not any(part.strip() if isinstance(part, str) else part for part in parts):
        raise ConfigError("The message must be text, or a list of content blocks, and not empty.")
    return well_formed(prompt) if isinstance(prompt, str) else parts


def _is_message(part: Any) -> bool:
    if isinstance(part, dict):
        return "role" in part or part.get("type") in ("human", "user", "ai", "assistant", "system")
    return isinstance(part, BaseMessage | tuple)


def user_message(agent: AgentConfig, content: Any, output: Any, options: RunOptions) -> HumanMessage:
    names = None
    if (subset := options.get("tools")) is not None:
        names = [_name(agent, one) for one in ([subset] if isinstance(subset, str) else subset)]
    choice = options.get("tool_choice") or agent.tool_choice
    if choice not in TOOL_MODES:
        choice = _name(agent, choice)
        if names is not None and choice not in names:
            raise ConfigError(f"tool_choice names {choice}, which is not among this run's tools.")
    if choice == "none" and (output or agent.output or str) is not str:
        choice, names = "auto", []  # the answer itself is a call
    if timezone := options.get("timezone"):
        try:
            today(timezone)
        except (LookupError, OSError, ValueError, TypeError):
            raise ConfigError(f"There is no time zone {timezone!r:.80}. Use a name such as Asia/Shanghai.") from None
    given = {"parallel_tool_calls": options.get("parallel_tool_calls"), "output": output}
    turn = turn_options(agent, timezone, tools=names, tool_choice=choice, **given)
    if isinstance(content, list):
        content = [block_for(part.attachment) if isinstance(part, _Unread) else part for part in content]
        read_blocks(content)  # what is over a limit is refused before the thread is touched
    return HumanMessage(content, id=new_id(), response_metadata={META: turn})


def _name(agent: AgentConfig, tool: Any) -> str:
    name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", "")
    if namespace := getattr(getattr(tool, "policy", None), "namespace", None):
        name = name if name in agent.registry else f"{namespace}_{name}"
    if name not in agent.registry:
        raise ConfigError(f"The agent has no tool named {name or tool!r:.80}.")
    return agent.registry[name].name
