"""Where the program's hooks meet a request and its reply."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, convert_to_messages

from toolrig.graph.exchange.request import Choices, Exchange, ask
from toolrig.graph.state import new_id
from toolrig.tools.calls import META, is_from_user, meta
from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.scope import Batch


@dataclass
class ModelRequest:
    """What `before_model` is shown. Its changes hold for this one request, and the thread keeps none of them.

    Attributes:
        tools: The names of those that are offered. It can only shrink.
        model: None for the agent's own, or a name or a LangChain chat model.
        step: How many replies the user's message has had.
        state: The graph's.
    """

    messages: list[BaseMessage]
    system_prompt: str | SystemMessage | None
    tools: list[str]
    tool_choice: str
    model: Any
    step: int
    state: Mapping[str, Any]


class SendBack(NamedTuple):
    """What `after_model` returns to have the model answer again. The model reads `why`."""

    why: str


async def next_reply(exchange: Exchange, batch: Batch, messages: list[BaseMessage], tool_choice: str) -> AIMessage:
    """The model's next message, as the hooks let it stand."""
    turn, scope = exchange.turn, exchange.turn.scope
    if "before_model" not in scope.hooks and "after_model" not in scope.hooks:
        return await ask(exchange, batch, messages, tool_choice)
    offered, system = [entry.name for entry in exchange.selection.tools()], turn.system_prompt
    request = ModelRequest(_copies(exchange, messages), system, [*offered], tool_choice, None, turn.steps, batch.state)
    for hook in scope.hooks.get("before_model", ()):
        given = await hook(request=request, messages=request.messages, step=request.step, **scope.facts)
        if isinstance(given, str):
            return _show(exchange, _refusal(given, is_typed="output" in turn.options))
        if not isinstance(given, list | ModelRequest | None):
            raise ConfigError(f"before_model returns None, messages, or text to refuse with, not {given!r:.80}.")
        request = given if isinstance(given, ModelRequest) else request
        request.messages = given if isinstance(given, list) else request.messages
    withheld, is_checked = set(offered).difference(request.tools), "after_model" in scope.hooks
    model = None if request.model is None else turn.agent.model_for(request.model, scope.budget.limits_cost)
    exchange.choices = Choices(model, request.system_prompt, withheld, is_checked)
    if is_checked:  # nothing is streamed that a hook may yet replace
        batch = replace(batch, config={**batch.config, "tags": [*batch.config.get("tags", ()), "nostream"]})
    reply = await ask(exchange, batch, convert_to_messages(request.messages), request.tool_choice)
    for call in reply.tool_calls:
        if (entry := scope.tools.catalogue.get(call["name"])) and entry.name in withheld:
            meta(reply).setdefault("faults", {})[call["id"]] = ["permission", "This tool is not offered now.", ""]
    return _show(exchange, await _checked(exchange, reply, messages)) if is_checked else reply


async def _checked(exchange: Exchange, reply: AIMessage, messages: list[BaseMessage]) -> AIMessage:
    scope = exchange.turn.scope
    for hook in scope.hooks["after_model"]:
        given = await hook(reply=reply.model_copy(deep=True), messages=_copies(exchange, messages), **scope.facts)
        if isinstance(given, SendBack):
            return _as_text(reply, str(reply.text), sent_back=given.why)
        if isinstance(given, str):
            reply = _as_text(reply, given)
        elif given is not None:
            raise ConfigError(f"after_model returns None, text or SendBack(why), not {given!r:.80}.")
    return reply


def _as_text(reply: AIMessage, text: str, **notes: Any) -> AIMessage:
    """The reply with other text and no calls. What it cost still counts."""
    kept = {name: value for name, value in meta(reply).items() if name in ("origin", "tokens", "cost", "cautions")}
    return AIMessage(
        text, id=reply.id, usage_metadata=reply.usage_metadata, response_metadata={META: {**kept, **notes}}
    )


def _refusal(text: str, is_typed: bool) -> AIMessage:
    notes = {"refusal": True, **({"finish": "content_filter"} if is_typed else {})}
    return AIMessage(text, id=new_id(), response_metadata={META: notes})


def _copies(exchange: Exchange, messages: list[BaseMessage]) -> list[BaseMessage]:
    """Copies, without the turns that were refused. One that no hook has changed serves again."""
    kept: list[BaseMessage] = []
    for message in messages:
        if not _is_copy(copy := exchange.copies.get(message.id, message), message):
            copy = exchange.copies[message.id] = message.model_copy(deep=True)
        kept.append(copy)
        if meta(message).get("refusal"):
            while kept and not is_from_user(kept.pop()):
                pass
    return kept


def _is_copy(copy: BaseMessage, message: BaseMessage) -> bool:
    try:
        return copy is not message and vars(copy) == vars(message)
    except Exception:  # an artifact, such as an array, may refuse to be compared
        return False


def _show(exchange: Exchange, reply: AIMessage) -> AIMessage:
    if (on_text := exchange.turn.scope.listener.on_text) and reply.text and "sent_back" not in meta(reply):
        on_text(str(reply.text))
    return reply
