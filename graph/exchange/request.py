"""Getting one reply from the model, through retries, fallbacks and a history that has grown too long."""

import asyncio
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage

from toolrig.graph.exchange.costs import count
from toolrig.graph.exchange.early_starts import EarlyStarts
from toolrig.graph.exchange.history import History, leave_out_images, shorten
from toolrig.graph.exchange.refusals import Refusal
from toolrig.graph.exchange.replies import to_message
from toolrig.graph.exchange.steering import steering
from toolrig.graph.exchange.tool_selection import ToolSelection
from toolrig.graph.models.base import TOOL_MODES, Model, Reply, Request
from toolrig.graph.models.callbacks import fill_observed
from toolrig.graph.models.completions import Completions
from toolrig.graph.models.errors import (
    ContextLengthError,
    ModelAuthError,
    ModelError,
    ModelNotFoundError,
    ModelUnavailableError,
)
from toolrig.graph.models.small.size import is_small
from toolrig.graph.models.small.translation import Translator
from toolrig.graph.models.text_calls import TextFilter
from toolrig.graph.session.turns import Turn
from toolrig.graph.state import new_id
from toolrig.tools.calls import meta
from toolrig.tools.errors import MAX_RETRY_WAIT, backoff
from toolrig.tools.pipeline.scope import Batch
from toolrig.tools.pipeline.telemetry import has_callbacks, span

logger = logging.getLogger("toolrig.retries")

_LEFT_OUT = ("swapped", "dropped", "imageless", "withheld", "bare")


class Choices(NamedTuple):
    """What hooks have chosen for a request. A reply that `is_checked` by one shows and starts nothing before that."""

    model: Model | None = None
    system_prompt: str | SystemMessage | None = None
    withheld: Collection[str] = ()
    is_checked: bool = False


class Exchange:
    """What lasts from one request of a turn to the next.

    Attributes:
        ids: The ids of the thread's messages and calls.
        early: The calls of the latest reply that started while it streamed.
        steered_by: The thread's mark when the model was last asked.
        model_index: Which of the agent's models answers. A fallback that has answered keeps the rest of the run.
        slips: How many replies have described a call in place of making it.
    """

    def __init__(self, turn: Turn, messages: list[BaseMessage]) -> None:
        self.turn, self.selection = turn, ToolSelection(turn)
        self.histories: dict[Model, History] = {}
        self.translators: dict[Model, Translator] = {}
        self.ids = {str(one.id) for one in messages}
        self.ids |= {one.tool_call_id for one in messages if isinstance(one, ToolMessage)}
        self.early: EarlyStarts | None = None
        self.steered_by = turn.scope.mark.untrusted_by
        self.choices = Choices()
        self.model_index = self.slips = 0
        choice = turn.options.get("tool_choice", "auto")
        self.selection.add([*turn.scope.tools.extra, *([] if choice in TOOL_MODES else [choice])])

    @property
    def models(self) -> Sequence[Model]:
        own = self.turn.agent.models
        return [self.choices.model, *own[1:]] if self.choices.model else own

    def is_small(self, model: Model) -> bool:
        """As the program says, or else by its name or by how it has behaved."""
        given = self.turn.agent.small_model
        return (
            given if given is not None else is_small(model.name) or (self.slips > 1 and isinstance(model, Completions))
        )


async def ask(exchange: Exchange, batch: Batch, messages: list[BaseMessage], tool_choice: str) -> AIMessage:
    """The model's next message. `batch` is for the calls that start early."""
    turn, failures = exchange.turn, 0
    models, memo = exchange.models, turn.memo
    before: Any = {name: value for name, value in memo.items() if name in _LEFT_OUT}
    refusal: Refusal | None = None
    try:
        while True:
            try:
                message = await _attempt(exchange, batch, models[exchange.model_index], messages, tool_choice)
                break
            except ModelUnavailableError as error:
                failures += 1
                wait = backoff(failures, error.retry_after, first=0.5)
                if failures > turn.agent.model_retries or wait > MAX_RETRY_WAIT:
                    if exchange.model_index + 1 == len(models):
                        raise
                    exchange.model_index, failures, wait = exchange.model_index + 1, 0, 0
                _tell_of_retry(exchange, error, wait)
                await asyncio.sleep(wait)
            except ContextLengthError:
                if not await shorten(turn, messages):
                    raise
                exchange.selection.add(["read_result"] if memo.get("swapped") else [])
                exchange.histories.clear()
            except ModelError as error:
                if error.suits_a_fallback and exchange.model_index + 1 < len(models):
                    exchange.model_index += 1
                    _tell_of_retry(exchange, error, 0)
                elif isinstance(error, ModelAuthError | ModelNotFoundError):
                    raise
                elif not ("image" in str(error).lower() and leave_out_images(turn, messages)):
                    refusal = refusal or Refusal(turn, messages, error)
                    if not refusal.leave_out_more(error):
                        raise refusal.error from None
                exchange.histories.clear()
    except BaseException:  # leaving things out has not helped, so the thread keeps them
        for name in _LEFT_OUT:
            memo.pop(name, None)  # type: ignore[misc]
        memo.update(before)
        exchange.histories.clear()
        raise
    if refusal and (notice := refusal.notice()):
        meta(message)["cautions"] = [notice]
    return message


def _tell_of_retry(exchange: Exchange, error: ModelError, wait: float) -> None:
    turn = exchange.turn
    logger.warning("%s Asking %s in %.1f s.", error, exchange.models[exchange.model_index].name, wait)
    if turn.scope.listener.on_retry:
        turn.scope.listener.on_retry(str(error))


async def _attempt(
    exchange: Exchange, batch: Batch, model: Model, messages: list[BaseMessage], tool_choice: str
) -> AIMessage:
    turn, scope = exchange.turn, exchange.turn.scope
    _, system_prompt, withheld, is_checked = exchange.choices
    if not (history := exchange.histories.get(model)):
        history = exchange.histories[model] = History(turn, model, system_prompt or turn.system_prompt)
    await history.update(messages)
    tools = exchange.selection.tools()
    tools = [entry for entry in tools if entry.name not in withheld] if withheld else tools
    if tool_choice not in TOOL_MODES:
        tool_choice = next((entry.alias for entry in tools if entry.name == tool_choice), "auto")
    parallel = turn.options.get("parallel_tool_calls")
    request = Request(history.messages, history.encoded, tools, tool_choice, parallel, batch.config)
    think = None if is_checked else scope.listener.on_reasoning
    show = TextFilter(scope.listener.on_text, think) if scope.listener.on_text and not is_checked else None
    reply = Reply(new_id(), {entry.alias for entry in tools}, show, on_reasoning=think)
    exchange.steered_by = scope.mark.untrusted_by
    if batch.steered_by != exchange.steered_by:
        batch = replace(batch, steered_by=exchange.steered_by)
    exchange.early = early = EarlyStarts(batch, reply.id, exchange.ids)
    reply.on_call = None if tool_choice == "none" or withheld or is_checked else early.offer
    fill = model.fill
    if exchange.is_small(model):
        translator = exchange.translators.setdefault(model, Translator(model))
        fill = (await steering(scope, model, request, messages, translator)).fill
    clock = time.perf_counter()

    def finish() -> AIMessage:
        message = to_message(scope, model, reply, exchange.ids, messages)
        _note_tokens(message, reply.tokens, reply.cached)
        return message

    attributes = {"gen_ai.request.model": model.name, "gen_ai.conversation.id": scope.thread}
    with span("chat", model.name, {**attributes, "gen_ai.provider.name": model.provider}) as seen:
        try:
            if isinstance(model, Completions) and (model.config.get("callbacks") or has_callbacks(batch.config)):
                message = await fill_observed(model, fill, request, reply, finish)
            else:
                await fill(request, reply)
                message = finish()
        except BaseException:
            await early.drop()
            raise
        if reply.tokens:
            seen["gen_ai.usage.input_tokens"], seen["gen_ai.usage.output_tokens"] = reply.tokens
    turn.steps += 1
    if reply.outside:  # the provider's own tool has read it, before the model wrote the calls
        await scope.mark.set(reply.outside)
        exchange.steered_by = scope.mark.untrusted_by
    spent = await count(turn, model, request, reply, time.perf_counter() - clock)
    _note_tokens(message, spent.pop("tokens", None))
    meta(message).update(spent)
    if show:
        show.release(str(message.text))
    return message


def _note_tokens(message: AIMessage, tokens: Sequence[int] | None, cached: tuple[int, int] = (0, 0)) -> None:
    if tokens and not message.usage_metadata:
        message.usage_metadata = {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)}
        if any(cached):
            message.usage_metadata["input_token_details"] = {"cache_read": cached[0], "cache_creation": cached[1]}
