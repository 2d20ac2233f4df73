"""Ollama's own API behind the chat-completions format.

Its OpenAI-compatible one cannot set the context's size, and silently drops what does not fit.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import orjson

from toolrig.graph.models.errors import ModelError
from toolrig.graph.models.transports import Direct, Response, lines_of

WANTED_CONTEXT = 32_768
SMALLEST_CONTEXT = 4_096

_FIELDS = {"model", "tools", "keep_alive", "think", "format"}
_OPTIONS = {"max_tokens": "num_predict", "max_completion_tokens": "num_predict"}
_UNUSED = {"messages", "stream", "stream_options", "parallel_tool_calls"}
_BLOCKS = ("text", "image_url")
_NO_MEMORY = re.compile(rb"more system memory|out of memory|memory layout cannot be allocated|unable to allocate")


class Ollama:
    """A server that turns out not to be Ollama, or to offer only `/v1`, is sent plain chat completions."""

    def __init__(self, direct: Direct, name: str, context: int | None) -> None:
        self.url, self.key_setting = direct.url, direct.key_setting
        self._direct, self._name, self._api = direct, name, f"{direct.url.removesuffix('/v1')}/api"
        self._is_ollama: bool | None = None
        self._context, self._was_given = context, context is not None

    async def context_size(self) -> int | None:
        with suppress(aiohttp.ClientError, OSError):  # the request itself will say what is wrong
            await self._look()
        return self._context if self._is_ollama else None

    async def default_context(self) -> int | None:
        """That of requests which do not set one."""
        if self._is_ollama is None:
            with suppress(aiohttp.ClientError, OSError):
                if is_ollama := "version" in await self._ask("version"):
                    self._context = await self._servers_choice() or SMALLEST_CONTEXT
                self._is_ollama = is_ollama
        return self._context

    @asynccontextmanager
    async def post(self, body: bytes) -> AsyncIterator[Response]:
        await self._look()
        if not self._is_ollama:
            async with self._direct.post(body) as response:
                yield response
            return
        request = _native(orjson.loads(body))
        while True:
            request["options"] |= {"num_ctx": self._context} if self._context else {}
            async with self._direct.send(f"{self._api}/chat", orjson.dumps(request)) as response:
                if response.status < 400:
                    yield response._replace(chunks=_as_completions(response.chunks))
                    return
                said = b"".join([chunk async for chunk in response.chunks])
            if self._was_given or not _NO_MEMORY.search(said) or (self._context or 0) <= SMALLEST_CONTEXT:
                yield response._replace(chunks=_once(said))
                return
            self._context = max((self._context or 0) // 2, SMALLEST_CONTEXT)

    async def _look(self) -> None:
        if self._is_ollama is None:
            self._is_ollama = "version" in await self._ask("version")
        if self._is_ollama and self._context is None and (shown := await self._ask("show", model=self._name)):
            facts = shown.get("model_info") or {}
            most = facts.get(f"{facts.get('general.architecture')}.context_length") or WANTED_CONTEXT
            if own := re.search(r"(?m)^num_ctx +(\d+)", shown.get("parameters") or ""):
                self._context = min(int(own[1]), most)
            else:
                self._context = min(max(await self._servers_choice(), WANTED_CONTEXT), most)

    async def _servers_choice(self) -> int:
        """A server may be set to more than is wanted, which shows only once it has loaded the model."""
        names = {self._name.lower(), f"{self._name.lower()}:latest"}
        for load in (False, True):
            if load:
                await self._ask("chat", model=self._name, stream=False)
            for one in (await self._ask("ps")).get("models") or ():
                if one["name"].lower() in names:
                    return int(one.get("context_length") or 0)
        return 0

    async def _ask(self, path: str, **fields: Any) -> dict[str, Any]:
        with suppress(ValueError, aiohttp.ServerDisconnectedError):
            async with self._direct.send(f"{self._api}/{path}", orjson.dumps(fields) if fields else None) as response:
                answer = orjson.loads(b"".join([chunk async for chunk in response.chunks]))
                return answer if response.status == 200 and isinstance(answer, dict) else {}
        return {}


def _native(body: dict[str, Any]) -> dict[str, Any]:
    if "tool_choice" in body:
        raise ModelError("Ollama has no tool_choice.")
    request = {"truncate": False, "shift": False, **{name: body.pop(name) for name in _FIELDS & body.keys()}}
    if effort := body.pop("reasoning_effort", None):
        request["think"] = effort != "none" and effort
    if shape := body.pop("response_format", None):
        request["format"] = shape.get("json_schema", {}).get("schema", "json")
    if isinstance(body.get("stop"), str):
        body["stop"] = [body["stop"]]
    given = body.pop("options", {})
    options = {_OPTIONS.get(name, name): value for name, value in body.items() if name not in _UNUSED}
    names = {call["id"]: call["function"]["name"] for one in body["messages"] for call in one.get("tool_calls", ())}
    return {**request, "options": options | given, "messages": [_message(one, names) for one in body["messages"]]}


def _message(message: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    native = {"role": message["role"], "content": message["content"] or "", "thinking": message.get("reasoning", "")}
    if isinstance(blocks := message["content"], list):
        urls = [block["image_url"]["url"] for block in blocks if block["type"] == "image_url"]
        if not all(url.startswith("data:") for url in urls) or any(one["type"] not in _BLOCKS for one in blocks):
            raise ModelError("Ollama takes no files, and an image only as data, not as a URL.")
        native["content"] = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        native["images"] = [url.partition(",")[2] for url in urls]
    if id := message.get("tool_call_id"):
        native |= {"tool_call_id": id, "tool_name": names.get(id, "")}
    for call in message.get("tool_calls", ()):
        function = {"name": call["function"]["name"], "arguments": orjson.loads(call["function"]["arguments"])}
        native.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
    return native


async def _as_completions(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    count = 0
    async for lines in lines_of(chunks):
        for event in map(orjson.loads, filter(bytes.strip, lines)):
            message = event.get("message") or {}
            calls = [{**call, "index": count + n} for n, call in enumerate(message.get("tool_calls") or ())]
            count += len(calls)
            delta = {"content": message.get("content"), "reasoning": message.get("thinking"), "tool_calls": calls}
            finish = event.get("done_reason", "stop") if event.get("done") else None
            usage = {"prompt_tokens": event.get("prompt_eval_count"), "completion_tokens": event.get("eval_count")}
            choice = {"delta": delta, "finish_reason": finish}
            chunk = {"choices": [choice], "usage": finish and usage, "error": event.get("error")}
            yield b"data: %s\n" % orjson.dumps(chunk)


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
