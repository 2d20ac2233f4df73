"""Any LangChain chat model. Calls are taken from its raw deltas, never from its completion of partial JSON."""

import copy
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks, add_usage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from toolrig.graph.models.base import PROVIDERS_TOOL, Reply, Request, finish_of, listed_size
from toolrig.graph.models.definitions import definition, providers_own, searches
from toolrig.graph.models.errors import ModelError, ModelUnavailableError, from_exception
from toolrig.graph.models.presets import says
from toolrig.graph.models.prices import Listing
from toolrig.graph.models.transports import SdkClient
from toolrig.tools.calls import META
from toolrig.tools.util.internals import anthropic_client, with_sdk_client
from toolrig.tools.util.serialise import to_json

_REASON_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
# These always say why a reply ended, so a reply that does not say has broken off.
_ALWAYS_SAY = ("langchain_anthropic", "langchain_aws", "langchain_google_genai", "langchain_openai")
_SHOW_THEIR_TOOLS = {"langchain_anthropic", "langchain_openai"}
# These can be told to call none of their tools. The others are sent none, which voids their caches.
_TAKE_NONE = ("langchain_anthropic", "langchain_google_genai", "langchain_openai")
MAX_PAUSES = 10

logger = logging.getLogger("toolrig")


class Chat:
    """`inner` is the first of a model `with_fallbacks`. `options` and `config` come from `bind` and `with_config`."""

    def __init__(
        self,
        model: Any,
        inner: Any,
        name: str,
        takes_images: bool,
        options: dict[str, Any],
        config: RunnableConfig,
        provider: str,
        listing: Listing,
        context: Callable[[], Awaitable[int | None]] | None = None,
    ) -> None:
        self.name, self.origin, self.takes_images = name, type(inner).__name__, takes_images
        self.provider, self.listing, self._context = provider, listing, context
        self.profile: Mapping[str, Any] = getattr(inner, "profile", None) or {}
        self._model, self._inner, self._config = model, inner, config
        self._options = {key: value for key, value in options.items() if key not in ("tools", "tool_choice")}
        fields = {**(getattr(inner, "model_kwargs", None) or {}), **options}
        self._own_tools = providers_own(fields.get("tools"))
        self._searches = bool(self._own_tools or getattr(inner, "mcp_servers", None)) or searches(name, fields)
        self._takes_forcing = True
        self._client = _sdk_client(model)
        self._modules = {base.__module__.partition(".")[0] for base in type(inner).__mro__}
        self._bound: tuple[Any, Any] = (None, model)

    def encode(self, message: BaseMessage) -> BaseMessage:
        origin = message.response_metadata.get(META, {}).get("origin", self.origin)
        if isinstance(message, AIMessage) and origin != self.origin:  # another provider's blocks would be refused
            return AIMessage(str(message.text), tool_calls=message.tool_calls)
        return message

    async def context_size(self) -> int | None:
        given = self._options.get("num_ctx") or getattr(self._inner, "num_ctx", None)
        return given or await (self._context() if self._context else listed_size(self))

    async def fill(self, request: Request, reply: Reply) -> None:
        if self._searches:
            reply.on_call = None  # no call starts before the thread is marked
        is_forced = request.tool_choice not in ("auto", "none")
        try:
            await self._fill(request.unforced(self.encode) if is_forced and not self._takes_forcing else request, reply)
        except ModelError as error:
            if type(error) is not ModelError or not (is_forced and says(str(error), "tool_choice")) or reply.pieces:
                raise
            await self._fill(request.unforced(self.encode), reply)
            self._takes_forcing = False

    async def _fill(self, request: Request, reply: Reply) -> None:
        message, reason = await self._ask(request, request.encoded, reply)
        for _ in range(MAX_PAUSES):  # Anthropic pauses a long run of its own tools, and goes on when it is sent back
            if reason != "pause_turn":
                break
            rest, reason = await self._ask(request, [*request.encoded, message], reply)
            usage = add_usage(message.usage_metadata, rest.usage_metadata)
            message = rest.model_copy(update={"content": [*message.content, *rest.content], "usage_metadata": usage})
        reply.message, reply.finish = message, finish_of(self.name, reason)
        if usage := message.usage_metadata:
            reply.tokens, reply.cached = (usage["input_tokens"], usage["output_tokens"]), _cached(usage)
        # Anthropic and OpenAI show each use of their tools. For the others, having one is enough.
        used = (
            any(block["type"].startswith("server_tool") for block in message.content_blocks)
            if self._searches
            else False
        )
        if used or (self._searches and not (self._own_tools and self._modules & _SHOW_THEIR_TOOLS)):
            reply.outside = PROVIDERS_TOOL

    async def _ask(self, request: Request, messages: list[Any], reply: Reply) -> tuple[Any, str]:
        """The model's message, and its reason for ending it."""
        parts: list[Any] = []
        try:
            model = self._bind(plain := await self._on_this_loop(), request)
            config = merge_configs(request.config, self._config) if self._config else request.config
            if request.schema and "langchain_ollama" in self._modules:
                model = plain = model.bind(format=request.schema)
            if model is not plain or not self._offers_tools(request):  # one that takes no tools streams no calls
                async for part in model.astream(messages, config, **self._options):
                    parts.append(part)
                    _take(part, reply)
            else:
                parts.append(await model.ainvoke(messages, config, **self._options))
                _take(parts[0], reply)
        except Exception as error:
            raise from_exception(self.name, error) from None
        streamed = isinstance(parts[0], AIMessageChunk)
        message: Any = message_chunk_to_message(add_ai_message_chunks(*parts)) if streamed else parts[0]
        reason = str(next(filter(None, map(message.response_metadata.get, _REASON_FIELDS)), "")).lower()
        if streamed and reason in ("", "in_progress") and not self._modules.isdisjoint(_ALWAYS_SAY):
            raise ModelUnavailableError(f"The reply from {self.name} broke off.")
        if not streamed and reply.calls and finish_of(self.name, reason) != "stop":
            # Parsed by the provider, so nothing else shows that it was cut off.
            reply.calls[-1].parts, reply.calls[-1].parsed = ["{"], None
        return message, reason

    async def _on_this_loop(self) -> Any:
        if self._client:
            field, source = self._client
            if getattr(self._model, field) is not (client := await source.get()):
                self._model = with_sdk_client(self._model, field, client)
        return self._model

    def _offers_tools(self, request: Request) -> bool:
        if request.tool_choice == "none" and self._modules.isdisjoint(_TAKE_NONE):
            return False
        return bool(request.tools or self._own_tools)

    def _bind(self, model: Any, request: Request) -> Any:
        choice = request.tool_choice
        if not self._offers_tools(request):
            return model
        key, bound = self._bound
        if key != (wanted := (id(model), request.tools, choice, request.parallel_tool_calls)):
            if getattr(type(self._inner), "bind_tools", None) is BaseChatModel.bind_tools:
                logger.warning("%s has no bind_tools, so it is not told of the tools.", self.name)
                self._bound = wanted, model
                return model
            options: dict[str, Any] = {}
            if choice != "auto":
                none = {"type": "none"} if "langchain_anthropic" in self._modules else "none"
                options["tool_choice"] = {"required": "any", "none": none}.get(choice, choice)
            takes_parallel = "parallel_tool_calls" in inspect.signature(self._inner.bind_tools).parameters
            if request.parallel_tool_calls is not None and takes_parallel and choice != "none":
                options["parallel_tool_calls"] = request.parallel_tool_calls
            bound = model.bind_tools(self._definitions(request), **options)
            self._bound = wanted, bound
        return bound

    def _definitions(self, request: Request) -> list[dict[str, Any]]:
        definitions = [copy.deepcopy(definition(entry)) for entry in request.tools]
        if definitions and "langchain_anthropic" in self._modules:
            last = definitions.pop()["function"]
            definitions.append({"input_schema": last.pop("parameters"), **last, "cache_control": {"type": "ephemeral"}})
        return [*self._own_tools, *definitions]


def _sdk_client(model: Any) -> tuple[str, SdkClient] | None:
    """The field that holds the model's SDK client, and a source of clients for it, for the classes that need one."""
    kind = type(model).__name__
    if kind in ("ChatOpenAI", "AzureChatOpenAI") and model.root_async_client:
        return "root_async_client", SdkClient("openai", model.root_async_client, model.http_async_client)
    if kind == "ChatAnthropic" and not model.async_client and not model.anthropic_proxy:
        return "async_client", SdkClient("anthropic", anthropic_client(model), model.http_async_client)
    return None


def _cached(usage: Mapping[str, Any]) -> tuple[int, int]:
    """LangChain's keys may also name a service tier, or how long the cache lasts."""
    details = usage.get("input_token_details", {}).items()
    read, written, by_lifetime = (
        sum(count or 0 for key, count in details if word in key)
        for word in ("cache_read", "cache_creation", "ephemeral")
    )
    return read, max(written, by_lifetime)


def _take(part: AIMessage, reply: Reply) -> None:
    if reply.on_reasoning and (part.additional_kwargs or isinstance(part.content, list)):
        for block in part.content_blocks:
            if block["type"] == "reasoning" and (thought := block.get("reasoning")):
                reply.on_reasoning(thought)
    if text := part.text:
        reply.add_text(str(text))
    if isinstance(part, AIMessageChunk):
        for delta in part.tool_call_chunks:
            reply.add_call(delta.get("index"), delta.get("id") or "", delta.get("name") or "", delta.get("args") or "")
        return
    calls: list[Any] = [*part.tool_calls, *part.invalid_tool_calls]
    for index, call in enumerate(calls):
        arguments = call.get("args") or ""
        reply.add_call(
            index,
            call.get("id") or "",
            call.get("name") or "",
            arguments if isinstance(arguments, str) else to_json(arguments),
        )
