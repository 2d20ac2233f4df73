"""What the agent node asks of a model, and what it gets back."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig

from toolrig.graph.models.errors import ModelUnavailableError
from toolrig.graph.models.prices import Listing
from toolrig.tools.arguments.parsing import parse_arguments
from toolrig.tools.errors import ToolArgumentError
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.util.serialise import well_formed

Finish = Literal["stop", "length", "content_filter"]
PROVIDERS_TOOL = "provider_tool"
TOOL_MODES = ("auto", "none", "required")  # any other `tool_choice` names a tool

_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "model_length", "incomplete", "model_context_window_exceeded"), "length"),
    "pause_turn": "length",
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened", "refusal"), "content_filter"),
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "blocklist", "spii", "sensitive"), "content_filter"),
}
_BROKEN = ("error", "abort", "failed", "cancelled", "malformed", "insufficient_system_resource")


def finish_of(model: str, reason: str) -> Finish:
    """What a provider's reason for ending a reply means. Raises if it means that the reply broke off."""
    reason = reason.lower()
    if any(word in reason for word in _BROKEN):
        raise ModelUnavailableError(f"The reply from {model} broke off ({reason}).")
    return _FINISHES.get(reason.partition(":")[0], "stop")  # Gemini adds a cause after a colon


@dataclass
class Request:
    """`encoded` holds each of `messages` as the model's `encode` gave it, so that a step converts only new ones.

    Attributes:
        size: The tokens of the messages, if they have been estimated.
        converted: The other forms that they have been put in. It lasts for as long as they only grow.
    """

    messages: list[BaseMessage]
    encoded: list[Any]
    tools: Sequence[RegisteredTool] = ()
    tool_choice: str = "auto"
    parallel_tool_calls: bool | None = None
    config: RunnableConfig = field(default_factory=lambda: RunnableConfig())
    schema: dict[str, Any] | None = None  # for the reply's text, where the engine can hold it to one
    max_tokens: int | None = None
    size: int = 0
    converted: dict[Any, list[Any]] = field(default_factory=dict)

    def in_form(self, form: Hashable, convert: Callable[[int], Any]) -> list[Any]:
        """The messages in another form than `encoded`. `convert` is given the position of each that is new."""
        done = self.converted.setdefault(form, [])
        done += [convert(position) for position in range(len(done), len(self.messages))]
        return done

    def unforced(self, encode: Callable[[BaseMessage], Any]) -> "Request":
        """For an endpoint that refuses `tool_choice`: only the wanted tools are offered, and it is asked in words."""
        if self.tool_choice == "auto":
            return self
        tools = [entry for entry in self.tools if self.tool_choice in ("required", entry.alias)]
        asking = [HumanMessage("Reply with a tool call.")] if tools else []
        messages, encoded = [*self.messages, *asking], [*self.encoded, *map(encode, asking)]
        return replace(self, messages=messages, encoded=encoded, tools=tools, tool_choice="auto", converted={})


@dataclass
class RawCall:
    """A call as it arrived, with its arguments still text. `follows` is a call that it may merely repeat."""

    id: str
    name: str
    parts: list[str] = field(default_factory=list)
    extra: Any = None
    unique_id: str = ""
    follows: "RawCall | None" = None
    open_braces: int = 0
    parsed: tuple[dict[str, Any], list[str]] | ToolArgumentError | None = None

    @property
    def arguments(self) -> str:
        self.parts[:] = ["".join(self.parts)]
        return self.parts[0]

    def parse(self) -> tuple[dict[str, Any], list[str]] | ToolArgumentError:
        """The arguments and their repairs, or what is wrong with them."""
        if self.parsed is None:
            try:
                self.parsed = parse_arguments(joined([self.arguments]))
            except ToolArgumentError as error:
                self.parsed = error
        return self.parsed

    def is_complete(self) -> bool:
        if not self.parts or self.parts[-1].rstrip()[-1:] not in '}`"':
            return False
        parsed = self.parse()
        return isinstance(parsed, tuple) and "empty arguments" not in parsed[1]

    def is_echo(self) -> bool:
        """Some servers close a call by sending its header again, or all of it under the same id."""
        return bool(self.follows and (not self.parts or (self.id and self.arguments == self.follows.arguments)))


@dataclass
class Reply:
    """A reply that is put together as it streams.

    Attributes:
        on_call: Told of each call, in order, as soon as no more of it is expected.
        on_reasoning: Told of each piece of what the model thinks.
        reasoning: Fields such as `reasoning_content`, which the endpoint wants back.
        details: OpenRouter's `reasoning_details`, which hold signatures.
        tokens: Of input, cached or not, and of output, thinking included.
        cached: The input tokens that were read from a cache, and those written to one.
        outside: Names a tool of the provider's own, such as a web search, that may have fed the reply.
        message: The LangChain model's own message, whose provider fields must be kept.
    """

    id: str
    tool_names: Collection[str] = ()
    on_text: Callable[[str], None] | None = None
    on_call: Callable[[RawCall], None] | None = None
    on_reasoning: Callable[[str], None] | None = None
    pieces: list[str] = field(default_factory=list)
    calls: list[RawCall] = field(default_factory=list)
    reasoning: dict[str, list[str]] = field(default_factory=dict)
    details: list[dict[str, Any]] = field(default_factory=list)
    extra: Any = None
    finish: Finish | None = None
    tokens: tuple[int, int] | None = None
    cached: tuple[int, int] = (0, 0)
    outside: str = ""
    message: AIMessage | None = None
    _by_index: dict[int | None, RawCall] = field(default_factory=dict)
    _announced: int = 0

    @property
    def text(self) -> str:
        return joined(self.pieces)

    def add_text(self, text: str) -> None:
        self.pieces.append(text)
        if self.on_text:
            self.on_text(text)

    def add_call(self, index: int | None, id: str, name: str, arguments: str, extra: Any = None) -> None:
        """Take one delta. Servers omit `index`, send 0 for every call, and omit or repeat ids and names."""
        call = self._by_index.get(index)
        if self.calls and (index is None or not (call or id or name or self.calls[-1].is_complete())):
            call = self.calls[-1]
        if call and id and id != call.id and not name:
            call = next((one for one in reversed(self.calls) if one.id == id), call)
        if call and name and not id and self._continues_name(call, name):
            call.name += name
        elif call is None or (name and call.name and _starts_another(call, id, name)):
            same = call is not None and (call.id, call.name) == (id or call.id, name)
            call = self._by_index[index] = RawCall(id, name, follows=call if same else None)
            self.calls.append(call)
        else:
            call.id, call.name = call.id or id, call.name or name
        call.extra = extra or call.extra
        if arguments:
            call.parts.append(arguments)
            call.parsed = None
            call.open_braces += arguments.count("{") - arguments.count("}")
        if self.on_call and self._announced < len(self.calls):
            self._announce()

    def whole_calls(self) -> list[RawCall]:
        return [call for call in self.calls if not call.is_echo()]

    def _continues_name(self, call: RawCall, name: str) -> bool:
        """Some servers stream a name in pieces."""
        return call.name not in ("", name) and not call.parts and call.name not in self.tool_names

    def _announce(self) -> None:
        assert self.on_call
        while self._announced < len(self.calls):
            call = self.calls[self._announced]
            is_last = call is self.calls[-1]
            if not call.name or (is_last and call.open_braces) or not call.is_complete() or call.is_echo():
                return
            self._announced += 1
            self.on_call(call)


def _starts_another(call: RawCall, id: str, name: str) -> bool:
    return name != call.name or bool(id and call.id and id != call.id) or call.is_complete()


def joined(pieces: list[str]) -> str:
    """The pieces as text. A server may cut a surrogate pair in two."""
    text = "".join(pieces)
    return text if well_formed(text) == text else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Model(Protocol):
    """`origin` names the endpoint, so that what only it understands goes back to it alone.

    `profile` is what LangChain knows of the model, if it is one of LangChain's.
    """

    name: str
    origin: str
    provider: str
    listing: Listing
    profile: Mapping[str, Any]
    takes_images: bool

    async def context_size(self) -> int | None:
        """In tokens, if it is known."""

    def encode(self, message: BaseMessage) -> Any: ...

    async def fill(self, request: Request, reply: Reply) -> None:
        """Stream one reply into `reply`, or raise `ModelError`."""


async def listed_size(model: Model) -> int | None:
    """The size of a model's context, where its server cannot be asked."""
    return model.profile.get("max_input_tokens") or await model.listing.context_size()
