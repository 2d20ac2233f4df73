"""Every use of a private name of LangChain's, LangGraph's or Python's. Each has a test that fails if the name moves.

None of them is imported with this module, so any module may import this one.
"""

import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any

_SHAPES_A_REQUEST = ("_astream", "_agenerate", "_stream", "_generate", "_get_request_payload")
_STOCK_CLASSES = {
    "langchain_openai.chat_models.base": ("BaseChatOpenAI", "ChatOpenAI"),
    "langchain_openai.chat_models.azure": ("AzureChatOpenAI",),
    "langchain_deepseek.chat_models": ("ChatDeepSeek",),
}


class WholeInput:
    """Mixed into a `BaseTool`, it has `_run` and `_arun` given the input unparsed, and the call's id."""

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> tuple[Any, dict[str, Any]]:
        return (tool_input, tool_call_id), {}


def is_async_tool(tool: Any) -> bool:
    """Whether a subclass of `BaseTool` has an async body of its own."""
    return type(tool)._arun is not sys.modules["langchain_core.tools.base"].BaseTool._arun


def body_of_tool(tool: Any) -> Callable[..., Any]:
    """The method that does the work of a subclass of `BaseTool`."""
    body: Callable[..., Any] = tool._arun if is_async_tool(tool) else tool._run
    return body


class OwnCursor:
    """Mixed into a `PostgresSaver`, it has each query use `open_cursor`."""

    def open_cursor(self, pipeline: bool) -> AbstractContextManager[Any]:
        raise NotImplementedError

    def _cursor(self, *, pipeline: bool = False) -> Any:
        return self.open_cursor(pipeline)


def is_inside_node(configurable: Mapping[str, Any]) -> bool:
    """Whether a graph's node made this config. A server's client can send a namespace, but no function."""
    return callable(configurable.get("__pregel_read"))


def compiled_fields(graph: Any) -> dict[str, Any]:
    """The keywords with which a subclass of `CompiledStateGraph` becomes the same graph."""
    return dict(vars(graph))


def wrap_nodes(graph: Any, wrap: Callable[[Any, list[Any]], Any]) -> None:
    """Have a compiled graph run `wrap(sequence, its steps)` in place of each node's sequence."""
    for name in graph.builder.nodes:
        node = graph.nodes[name]
        node.node = wrap(node.node, node.node.steps)


def openai_request_body(model: Any, bound: Mapping[str, Any]) -> dict[str, Any]:
    """What a `ChatOpenAI` would send with no messages."""
    return dict(model._get_request_payload([], **bound))


def uses_responses_api(model: Any, bound: Mapping[str, Any]) -> bool:
    """Whether a `ChatOpenAI` would send a request with tools to the Responses API."""
    return bool(model._use_responses_api({**model._default_params, "tools": [{"type": "function"}], **bound}))


def is_stock_openai(model: Any) -> bool:
    """Whether it is a `ChatOpenAI` or one of its kin, with no subclass's change to how requests are made."""
    stock = [getattr(sys.modules.get(module), name, None) for module, names in _STOCK_CLASSES.items() for name in names]
    owners = (next((kind for kind in type(model).__mro__ if name in vars(kind)), object) for name in _SHAPES_A_REQUEST)
    return all(owner in stock for owner in owners)


def anthropic_client(model: Any) -> Any:
    """The SDK client that a `ChatAnthropic` uses."""
    return model._async_client


def with_sdk_client(model: Any, field: str, client: Any) -> Any:
    """A copy of a chat model that uses another SDK client."""
    copy = model.model_copy(update={field: client})
    vars(copy).pop("_async_client", None)  # ChatAnthropic's cache of that field
    return copy


def task_of(configurable: Mapping[str, Any]) -> object:
    """An object that is the same throughout one task of a graph, and that ends with it."""
    return configurable["__pregel_read"]


def checkpointer_of(configurable: Mapping[str, Any]) -> Any:
    """That of the graph whose node made this config, or None."""
    return configurable.get("__pregel_checkpointer") or None


def with_checkpointer(configurable: Mapping[str, Any], saver: Any) -> dict[str, Any]:
    """The config under which a subgraph keeps its checkpoints with this saver."""
    return {**configurable, "__pregel_checkpointer": saver}


def with_runtime(config: Any, **changes: Any) -> Any:
    """The config under which nodes and tools find these fields in LangGraph's `Runtime`, such as its `store`."""
    from langgraph.runtime import Runtime

    known = config.get("configurable", {})
    given = known.get("__pregel_runtime")  # a server may put an object of its own there
    runtime = given if isinstance(given, Runtime) else Runtime(context=getattr(given, "context", None))
    return {**config, "configurable": {**known, "__pregel_runtime": runtime.override(**changes)}}


def channels_of(configurable: Mapping[str, Any]) -> Mapping[str, Any]:
    """The channels of the graph whose node made this config, among which are its state's keys."""
    channels: Mapping[str, Any] = configurable["__pregel_read"].args[1]
    return channels


def has_node(configurable: Mapping[str, Any], name: str) -> bool:
    return f"branch:to:{name}" in channels_of(configurable)


def state_of(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """The state of the graph whose node made this config. Empty outside a node."""
    if not is_inside_node(configurable):
        return {}
    keys = [key for key in channels_of(configurable) if not key.startswith(("__", "branch:", "join:"))]
    return dict(configurable["__pregel_read"](keys, False))


class Interrupts:
    """Stands in for a task's scratchpad, so that one call's `interrupt()` hears its own answers and no others."""

    def __init__(self, scratchpad: Any, answers: list[Any]) -> None:
        self._scratchpad, self.resume, self.heard = scratchpad, answers, 0

    @property
    def is_unanswered(self) -> bool:
        return self.heard > len(self.resume)

    def interrupt_counter(self) -> int:
        self.heard += 1
        return self.heard - 1

    def get_null_resume(self, consume: bool = False) -> None:
        return None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scratchpad, name) if self._scratchpad or name != "subgraph_counter" else int


def with_own_interrupts(config: Any, answers: list[Any]) -> tuple[Any, Interrupts]:
    """The config under which `interrupt()` gives these answers in order, and then raises."""
    known = config.get("configurable", {})
    interrupts = Interrupts(known.get("__pregel_scratchpad"), answers)
    own = {"checkpoint_ns": "", **known, "__pregel_scratchpad": interrupts, "__pregel_send": lambda writes: None}
    return {**config, "configurable": own}, interrupts


class Unobserved:
    """Mixed into a `BaseTool` that overrides `invoke`, it stands for the body that is then never called."""

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


def sent_back_to(configurable: Mapping[str, Any], metadata: Mapping[str, Any]) -> float | None:
    """If the graph was sent back to an earlier checkpoint, when that was made, in seconds since the epoch."""
    from langgraph.checkpoint.base.id import UUID

    if (replay := configurable.get("__pregel_replay_state")) is None:
        return None
    checkpoint = min(replay.checkpoint_id, metadata.get("checkpoint_id") or replay.checkpoint_id)  # with new input
    return UUID(checkpoint).time / 1e7 - 12_219_292_800  # its clock starts in 1582


def is_resumed(configurable: Mapping[str, Any]) -> bool:
    """Whether the task is the first that a graph runs after it was invoked to go on."""
    return bool(configurable.get("__pregel_resuming"))


def names_interrupts(configurable: Mapping[str, Any]) -> bool:
    """Whether the graph was resumed with answers by interrupt id."""
    return bool(configurable.get("__pregel_resume_map"))


def send_index(metadata: Mapping[str, Any]) -> int | None:
    """Which of a step's `Send`s started the task, if one did."""
    kind, index, *_ = metadata.get("langgraph_path") or ("", None)
    return index if kind == "__pregel_push" and isinstance(index, int) else None


@cache
def before_exit(function: Callable[[], object]) -> None:
    """Like `atexit.register`, but it is called while thread pools, and so name look-ups, still work."""
    import concurrent.futures.thread  # noqa: F401  # whose own hook must be the earlier one, to be called later

    with suppress(RuntimeError):  # the exit has begun
        threading._register_atexit(function)  # type: ignore[attr-defined]
