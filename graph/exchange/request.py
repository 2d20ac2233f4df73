"""Getting one reply from the model, through retries, fallbacks and a history that has grown too long."""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from toolrig.graph.exchange.costs import chat_span, count, together
from toolrig.graph.exchange.early_starts import EarlyStarts
from toolrig.graph.exchange.history import LEFT_OUT, History
from toolrig.graph.exchange.refusals import Refusal
from toolrig.graph.exchange.replies import to_message
from toolrig.graph.exchange.shortening import Shortener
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
from toolrig.tools.pipeline.telemetry import has_callbacks

logger = logging.getLogger("toolrig.retries")

KEPT_HISTORIES = 32  # of an agent's latest threads, so that their next turns need not convert them again
WORTH_KEEPING = 20  # messages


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
        copies: Of the messages by id, for hooks.
        early: The calls of the latest reply that started while it streamed.
        steered_by: The thread's mark when the model was last asked.
        model_index: Which of the agent's models answers. A fallback that has answered keeps the rest of the run.
        slips: How many replies have described a call in place of making it.
    """

    def __init__(self, turn: Turn, messages: list[BaseMessage]) -> None:
        self.turn, self.selection = turn, ToolSelection(turn)
        self._histories: dict[Model, History] = {}
        self.translators: dict[Model, Translator] = {}
        self.ids = {str(one.id) for one in messages} | {one.tool_call_id for one in messages if one.type == "tool"}  # type: ignore[attr-defined]
        self._is_long = len(messages) >= WORTH_KEEPING
        self.copies: dict[str | None, BaseMessage] = {}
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

    def history(self, model: Model) -> History:
        has_hooks = "before_model" in self.turn.scope.hooks
        if is_new := model not in self._histories:
            kept, key = self.turn.agent.histories, (self.turn.scope.thread, model)
            self._histories[model] = kept.pop(key, None) or History(model, self._is_long or has_hooks)
            if self._is_long:
                kept[key] = self._histories[model]
                for oldest in list(kept)[:-KEPT_HISTORIES]:
                    kept.pop(oldest, None)
        if is_new or has_hooks:
            self._histories[model].take_up()
        return self._histories[model]

    def is_small(self, model: Model) -> bool:
        """As the program says, or else by its name or by how it has behaved."""
        given = self.turn.agent.small_model
        return (
            given if given is not None else is_small(model.name) or (self.slips > 1 and isinstance(model, Completions))
        )


async def ask(exchange: Exchange, batch: Batch, messages: list[BaseMessage], tool_choice: str) -> AIMessage:
    """The model's next message. `batch` is for the calls that start early."""
    turn, failures, notices = exchange.turn, 0, list[str]()
    models, memo = exchange.models, turn.memo
    instructions = exchange.choices.system_prompt or turn.system_prompt
    before: Any = {}  # what was left out until the provider first refused
    refusal: Refusal | None = None
    too_long: ContextLengthError | None = None
    try:
        while True:
            model = models[exchange.model_index]
            history = exchange.history(model)
            shortener = Shortener(turn, history, messages, instructions, exchange.is_small(model), notices)
            try:
                await shortener.prepare(exchange.selection.size, too_long)
                too_long = None
                try:
                    message = await _attempt(exchange, batch, history, messages, tool_choice)
                    break
                except ContextLengthError as error:
                    too_long, before = error, before or _left_out(memo)
            except ModelUnavailableError as error:
                failures += 1
                wait = backoff(failures, error.retry_after, first=0.5)
                if failures > turn.agent.model_retries or wait > MAX_RETRY_WAIT:
                    if exchange.model_index + 1 == len(models):
                        raise
                    exchange.model_index, failures, wait = exchange.model_index + 1, 0, 0
                _tell_of_retry(exchange, error, wait)
                await asyncio.sleep(wait)
            except ModelError as error:
                if error.suits_a_fallback and exchange.model_index + 1 < len(models):
                    exchange.model_index += 1
                    _tell_of_retry(exchange, error, 0)
                    continue
                if isinstance(error, ModelAuthError | ModelNotFoundError | ContextLengthError):
                    raise
                before = before or _left_out(memo)
                refusal = refusal or Refusal(turn, messages, history.view, history.media, error)
                if not (refusal.leave_out_more(error) or (refusal.is_exhausted and await shortener.leave_out_turns())):
                    raise refusal.failure() from None
    except BaseException:
        memo.update(before)  # leaving things out has not helped, so the thread keeps them
        raise
    if refusal and (notice := refusal.notice()):
        notices.append(notice)
    if notices:
        meta(message)["cautions"] = list(dict.fromkeys(notices))
    if "unbilled" in memo:
        meta(message).update(together(meta(message), memo.pop("unbilled")))
        await turn.session.save()
    return message


def _left_out(memo: Mapping[str, Any]) -> dict[str, Any]:
    return {name: memo.get(name, []) for name in LEFT_OUT}


def _tell_of_retry(exchange: Exchange, error: ModelError, wait: float) -> None:
    turn = exchange.turn
    logger.warning("%s Asking %s in %.1f s.", error, exchange.models[exchange.model_index].name, wait)
    if turn.scope.listener.on_retry:
        turn.scope.listener.on_retry(str(error))


async def _attempt(
    exchange: Exchange, batch: Batch, history: History, messages: list[BaseMessage], tool_choice: str
) -> AIMessage:
    turn, scope, model = exchange.turn, exchange.turn.scope, history.model
    _, _, withheld, is_checked = exchange.choices
    if history.has_handles:  # also where there are no other tools
        exchange.selection.add(["read_result"])
    tools = exchange.selection.tools()
    tools = [entry for entry in tools if entry.name not in withheld] if withheld else tools
    if tool_choice not in TOOL_MODES:
        tool_choice = next((entry.alias for entry in tools if entry.name == tool_choice), "auto")
    parallel = turn.options.get("parallel_tool_calls")
    request = Request(history.messages, history.encoded, tools, tool_choice, parallel, batch.config)
    request.size, request.converted = history.size, history.converted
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
        fill = (await steering(scope, model, request, messages, translator, history.has_handles)).fill
    clock = time.perf_counter()

    def finish() -> AIMessage:
        message = to_message(scope, model, reply, exchange.ids, messages)
        _note_tokens(message, reply.tokens, reply.cached)
        return message

    with chat_span(turn, model) as seen:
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
