"""A scripted chat model, for tests that need no key and no network."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import PrivateAttr

from toolrig.tools.util.serialise import jsonable


def call(tool: str, /, **args: Any) -> ToolCall:
    """A tool call for a script."""
    return ToolCall(name=tool, args=jsonable(args), id=None, type="tool_call")


class ScriptedModel(BaseChatModel):
    """Gives the replies of a script in order.

    A reply is text, a `call(...)`, a list of calls, an `AIMessage`, an exception to raise, or a function that takes
    the messages and returns one of these. The position in the script is the number of requests made so far or, with
    `by_history`, the number of replies in the history, so that another process can take up a thread.

    Attributes:
        requests: Each request's `messages`, its `tools` in OpenAI's format, and its other options.
        latency: Seconds to wait before each reply.
    """

    latency: float = 0.0
    by_history: bool = False
    _script: list[Any] = PrivateAttr()
    _requests: list[dict[str, Any]] = PrivateAttr(default_factory=list)

    def __init__(self, script: Iterable[Any] = (), **options: Any) -> None:
        super().__init__(**options)
        self._script = list(script)

    @property
    def requests(self) -> list[dict[str, Any]]:
        return self._requests

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(
        self,
        tools: Sequence[Any],
        *,
        tool_choice: str | None = None,
        parallel_tool_calls: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        definitions = [convert_to_openai_tool(one) for one in tools]
        return self.bind(tools=definitions, tool_choice=tool_choice, parallel_tool_calls=parallel_tool_calls, **kwargs)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        time.sleep(self.latency)
        return ChatResult(generations=[ChatGeneration(message=self._next(messages, kwargs))])

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        await asyncio.sleep(self.latency)
        for chunk in _chunks(self._next(messages, kwargs)):
            yield ChatGenerationChunk(message=chunk)

    def _next(self, messages: list[BaseMessage], options: dict[str, Any]) -> AIMessage:
        position = sum(one.type == "ai" for one in messages) if self.by_history else len(self._requests)
        self._requests.append({"messages": list(messages), "tools": [], **options})
        if position >= len(self._script):
            raise IndexError(f"the script has {len(self._script)} replies, and reply {position + 1} was asked for")
        reply = self._script[position]
        reply = reply(messages) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, str | AIMessage):
            return AIMessage(reply) if isinstance(reply, str) else reply
        calls = [reply] if isinstance(reply, dict) else reply
        return AIMessage(
            "", tool_calls=[{**one, "id": one.get("id") or f"call_{uuid.uuid4().hex[:12]}"} for one in calls]
        )


def _chunks(message: AIMessage) -> Iterator[AIMessageChunk]:
    for block in message.content_blocks if message.additional_kwargs or isinstance(message.content, list) else ():
        if block["type"] == "reasoning":
            yield AIMessageChunk(content="", additional_kwargs={"reasoning_content": block.get("reasoning", "")})
    for line in message.text.splitlines(keepends=True):
        yield AIMessageChunk(content=line)
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    for index, one in enumerate(calls):
        text = json.dumps(one["args"]) if isinstance(one["args"], dict) else one["args"]
        delta = tool_call_chunk(name=one["name"], args=text, id=one["id"], index=index)
        yield AIMessageChunk(content="", tool_call_chunks=[delta])
    rest = {name: one for name, one in message.additional_kwargs.items() if name != "reasoning_content"}
    fields = {name: getattr(message, name) for name in ("response_metadata", "usage_metadata")}
    yield AIMessageChunk(content="", additional_kwargs=rest, **fields)
