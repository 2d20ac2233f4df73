"""OpenAI's chat-completions format, read from the raw stream.

LangChain's reader completes JSON that was cut off, drops reasoning fields, and mis-joins deltas that lack an index.
"""

import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import orjson
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_openai_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from toolrig.graph.models.base import PROVIDERS_TOOL, Model, Reply, Request, finish_of, listed_size
from toolrig.graph.models.definitions import definition, providers_own, searches
from toolrig.graph.models.errors import (
    FilteredReplyError,
    ModelError,
    ModelNotFoundError,
    ModelUnavailableError,
    from_exception,
    from_status,
)
from toolrig.graph.models.presets import is_named, says
from toolrig.graph.models.prices import Listing
from toolrig.graph.models.transports import Response, Transport, lines_of
from toolrig.tools.calls import META
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.serialise import digest, to_json, well_formed

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")

# A refusal that names one of these is answered by asking again without that option, or with a stand-in for that field.
_OPTIONS = frozenset(("stream_options", "parallel_tool_calls", "tool_choice", "response_format"))
_DEMANDS = frozenset(("reasoning_content", "thought_signature"))
# These are known by their phrases in presets.toml.
_QUIRKS = frozenset(("short_ids", "reply_after_results", "max_completion_tokens", "responses"))
_SHORT_ID = re.compile("[A-Za-z0-9]{9}")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Completions:
    """What the endpoint refuses is conceded, and stays so for the life of this object.

    Args:
        responses: Makes the same model on the Responses API, for one that takes tools only there.
        context: Asks the endpoint for its context's size.
    """

    def __init__(
        self,
        name: str,
        transport: Transport,
        takes_images: bool,
        parameters: dict[str, Any] | None = None,
        with_tools: dict[str, Any] | None = None,
        config: RunnableConfig | None = None,
        *,
        provider: str = "openai",
        listing: Listing | None = None,
        profile: Mapping[str, Any] | None = None,
        responses: Callable[[], Model] | None = None,
        context: Callable[[], Awaitable[int | None]] | None = None,
    ) -> None:
        self.provider, self.listing, self.profile = provider, listing or Listing(name), profile or {}
        self._context, self._responses = context, responses and cache(responses)
        self.name, self.takes_images, self.config = name, takes_images, config or {}
        self.origin = digest(transport.url)[:8]
        self._transport, self._with_tools = transport, with_tools or {}
        self._label = f"{name} at {urlsplit(transport.url).netloc.rpartition('@')[2]}"
        self._parameters = {"model": name, "stream": True, **(parameters or {})}
        self._own_tools = providers_own(self._parameters.pop("tools", None))
        self._searches = bool(self._own_tools) or searches(name, self._parameters)
        if self._parameters["stream"]:
            self._parameters.setdefault("stream_options", {"include_usage": True})
        self._tools: tuple[Sequence[RegisteredTool], orjson.Fragment] = ((), orjson.Fragment(b"[]"))
        known = {"short_ids": "need_short_ids", **({"responses": "need_responses"} if responses else {})}
        self._conceded = frozenset(quirk for quirk, kind in known.items() if is_named(name, kind))

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields that every request has."""
        return self._parameters

    async def context_size(self) -> int | None:
        return await (self._context() if self._context else listed_size(self))

    def encode(self, message: BaseMessage, demanded: Collection[str] = ()) -> bytes:
        wire: dict[str, Any]
        if isinstance(message, AIMessage):
            wire = self._assistant(message, demanded)
        elif isinstance(message, ToolMessage):
            wire = {"role": "tool", "tool_call_id": _id(message.tool_call_id, demanded), "content": _text(message)}
        elif isinstance(message.content, str) and message.type in ("human", "system"):
            wire = {"role": "user" if message.type == "human" else "system", "content": message.content}
        else:
            wire = convert_to_openai_messages(message)
        return to_json(wire).encode()

    async def fill(self, request: Request, reply: Reply) -> None:
        conceded, tried = self._conceded, set(self._conceded) | ({"responses"} if not self._responses else set())
        if self._searches:
            reply.outside, reply.on_call = PROVIDERS_TOOL, None  # no call starts before the thread is marked
        while error := await (
            self._ask_responses(request, reply)
            if "responses" in conceded
            else self._ask(self._body(request, conceded), reply)
        ):
            if reply.pieces or reply.calls:
                raise error
            if "responses" in conceded:
                if not isinstance(error, ModelNotFoundError):
                    raise error
                conceded -= {"responses"}  # a proxy may not have that API
                continue
            named = {name for name in _OPTIONS | _DEMANDS if name in str(error)}
            named = (named | {quirk for quirk in _QUIRKS if says(str(error), quirk)}) - tried
            if type(error) not in (ModelError, ModelNotFoundError) or not named:
                raise error
            conceded, tried = conceded | named, tried | named
        self._conceded = conceded

    async def _ask_responses(self, request: Request, reply: Reply) -> ModelError | None:
        assert self._responses
        other = await in_thread(self._responses)
        other.origin = self.origin
        encoded = request.in_form("responses", lambda position: other.encode(request.messages[position]))
        inherited = var_child_runnable_config.set(None)  # this model reports to the callbacks, so the other must not
        try:
            await other.fill(replace(request, encoded=encoded, config={}), reply)
        except ModelError as error:
            return error
        finally:
            var_child_runnable_config.reset(inherited)
        if reply.message:
            reply.message.id = reply.id  # under which its text was reported
        return None

    async def _ask(self, body: bytes, reply: Reply) -> ModelError | None:
        try:
            async with self._transport.post(body) as response:
                await self._read(response, reply)
        except Exception as error:
            if not reply.finish:  # otherwise only the trailer was lost
                if not isinstance(failure := from_exception(self._label, error), FilteredReplyError):
                    return failure
                reply.finish = "content_filter"
        return None if reply.finish else ModelUnavailableError(f"The reply from {self._label} broke off.")

    def _assistant(self, message: AIMessage, demanded: Collection[str]) -> dict[str, Any]:
        meta = message.response_metadata.get(META, {})
        ours = meta.get("origin") == self.origin
        extras, fields = (meta.get("extras", {}), message.additional_kwargs) if ours else ({}, {})
        wire: dict[str, Any] = {"role": "assistant", "content": _text(message)}
        if "reasoning_content" in demanded:
            wire["reasoning_content"] = ""
        wire.update({name: fields[name] for name in REASONING_FIELDS if name in fields})
        if "" in extras:
            wire["extra_content"] = extras[""]
        if message.tool_calls:
            if "thought_signature" in demanded:
                extras = {message.tool_calls[0]["id"]: _NO_SIGNATURE, **extras}
            wire["content"] = wire["content"] or None
            wire["tool_calls"] = [
                {
                    "id": _id(call["id"] or "", demanded),
                    "type": "function",
                    "function": {"name": call["name"], "arguments": to_json(call["args"])},
                    **({"extra_content": extras[call["id"]]} if call["id"] in extras else {}),
                }
                for call in message.tool_calls
            ]
        return wire

    def _as_conceded(self, messages: list[BaseMessage], conceded: frozenset[str], position: int) -> bytes:
        encoded, kinds = (
            self.encode(messages[position], conceded),
            (messages[position - 1].type, messages[position].type),
        )
        # Mistral takes no message from the user straight after a result.
        needs_reply = "reply_after_results" in conceded and position and kinds == ("tool", "human")
        return b"%s,%s" % (self.encode(AIMessage("…"), conceded), encoded) if needs_reply else encoded

    def _body(self, request: Request, conceded: frozenset[str]) -> bytes:
        request = request.unforced(self.encode) if "tool_choice" in conceded else request
        body, tools, choice, messages = dict(self._parameters), request.tools, request.tool_choice, request.encoded
        if conceded & {*_DEMANDS, "short_ids", "reply_after_results"}:
            messages = request.in_form(conceded, partial(self._as_conceded, request.messages, conceded))
        if self._own_tools:
            body["tools"] = self._own_tools
        if tools:
            entries, definitions = self._tools
            if entries != tools:
                definitions = orjson.Fragment(to_json([*self._own_tools, *map(definition, tools)]))
                self._tools = tools, definitions
            body.update(self._with_tools, tools=definitions)
            if choice != "auto":
                named = {"type": "function", "function": {"name": choice}}
                body["tool_choice"] = choice if choice in ("none", "required") else named
            if request.parallel_tool_calls is not None:
                body["parallel_tool_calls"] = request.parallel_tool_calls
        if request.schema:
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "step", "schema": request.schema}}
        if request.max_tokens and "max_completion_tokens" not in body:
            body.setdefault("max_tokens", request.max_tokens)
        if "max_completion_tokens" in conceded and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        for name in conceded & _OPTIONS:
            body.pop(name, None)
        parts = list(messages)  # joined once, since a long history is megabytes
        parts[0] = orjson.dumps(body, option=orjson.OPT_NON_STR_KEYS)[:-1] + b',"messages":[' + parts[0]
        parts[-1] += b"]}"
        return b",".join(parts)

    async def _read(self, response: Response, reply: Reply) -> None:
        other: list[bytes] = []  # an error, or a reply that was not streamed
        streamed = False
        async for lines in lines_of(response.chunks):
            for line in lines:
                if line.startswith(b"error:"):  # llama.cpp
                    self._take({"error": self._parse(line[6:])}, reply, "delta")
                elif not line.startswith(b"data:"):
                    other.append(line)
                elif (data := line[5:].strip()) == b"[DONE]":
                    if streamed and not reply.finish:  # a call without arguments may be one whose arguments never came
                        reply.finish = "stop" if all(call.parts for call in reply.whole_calls()) else "length"
                elif data:
                    streamed = True
                    self._take(self._parse(data), reply, "delta")
        body = b"\n".join(other)
        if response.status >= 400:
            said, wait = body[:4000].decode(errors="replace"), response.headers.get("retry-after")
            raise from_status(self._label, response.status, said, wait, self._transport.key_setting)
        if not streamed and body.strip():
            self._take(self._parse(body), reply, "message")

    def _parse(self, data: bytes) -> dict[str, Any]:
        try:
            try:
                event = orjson.loads(data)
            except orjson.JSONDecodeError:  # it refuses half a surrogate pair
                event = json.loads(data)
        except ValueError:
            event = None
        if not isinstance(event, dict):
            raise ModelUnavailableError(f"{self._label} sent something that is no chat completion: {data[:120]!r}")
        return event

    def _take(self, event: dict[str, Any], reply: Reply, part: str) -> None:
        if error := event.get("error") or (event.get("object") == "error" and event):
            code = str(error.get("code")) if isinstance(error, dict) else ""
            raise from_status(self._label, int(code) if len(code) == 3 and code.isdigit() else 500, to_json(event))
        if usage := event.get("usage"):
            _take_usage(usage, reply)
        if not (choices := event.get("choices")):
            return
        choice = choices[0]
        delta = choice.get(part) or choice.get("message") or {}
        if content := delta.get("content") or delta.get("refusal"):
            reply.add_text(content if isinstance(content, str) else AIMessage(content).text)
        if len(delta) > 1 or not content:
            _take_reasoning_and_calls(delta, reply, numbered=part == "message")
        if finish := choice.get("finish_reason") or (part == "message" and "stop"):
            reply.finish = finish_of(self._label, finish)
            if usage := choice.get("usage"):  # Kimi
                _take_usage(usage, reply)


def _take_usage(usage: dict[str, Any], reply: Reply) -> None:
    sent, details = usage.get("prompt_tokens") or 0, usage.get("prompt_tokens_details") or {}
    # Gemini counts its thinking only in the total.
    reply.tokens = sent, max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - sent)
    read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    reply.cached = read or 0, details.get("cache_write_tokens") or 0


def _id(call_id: str, demanded: Collection[str]) -> str:
    return digest(call_id)[:9] if "short_ids" in demanded and not _SHORT_ID.fullmatch(call_id) else call_id


def _take_reasoning_and_calls(delta: dict[str, Any], reply: Reply, numbered: bool) -> None:
    for name in REASONING_FIELDS:
        if isinstance(delta.get(name), str):
            reply.reasoning.setdefault(name, []).append(delta[name])
    for detail in delta.get("reasoning_details") or ():
        _add_detail(reply.details, detail)
    if reply.on_reasoning and (thought := _thought(delta)):
        reply.on_reasoning(well_formed(thought))
    if delta.get("annotations"):  # citations of pages that the provider has fetched
        reply.outside = PROVIDERS_TOOL
    reply.extra = delta.get("extra_content") or reply.extra
    for position, call in enumerate(delta.get("tool_calls") or ()):
        function = call.get("function") or {}
        arguments = function.get("arguments")
        reply.add_call(
            position if numbered else call.get("index"),
            str(call.get("id") or ""),
            str(function.get("name") or ""),
            arguments if isinstance(arguments, str) else "" if arguments is None else to_json(arguments),
            call.get("extra_content"),
        )


def _thought(delta: dict[str, Any]) -> str:
    """Some endpoints send the same text in several fields."""
    details = (one.get("text") or one.get("summary") or "" for one in delta.get("reasoning_details") or ())
    return next((text for text in map(delta.get, REASONING_FIELDS) if text and isinstance(text, str)), "".join(details))


def _add_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """A block's text streams in pieces, and its signature comes last."""
    last, key = details[-1] if details else {}, "summary" if "summary" in piece else "text"
    if key in last and not last.get("signature") and all(last.get(k) == piece.get(k) for k in ("type", "index")):
        last.update({k: v for k, v in piece.items() if v}, **{key: (last[key] or "") + (piece.get(key) or "")})
    else:
        details.append(piece)


def _text(message: BaseMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)
