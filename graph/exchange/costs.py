"""What a model's reply used, also where it was asked on the side."""

import time
from contextlib import AbstractContextManager
from typing import Any

from langchain_core.messages import BaseMessage

from toolrig.graph.models.base import Model, Reply, Request
from toolrig.graph.models.prices import cost_of
from toolrig.graph.models.small import added
from toolrig.graph.models.text_calls import without_thinking
from toolrig.graph.models.tokens import size_of
from toolrig.graph.session.turns import Turn
from toolrig.tools.pipeline.telemetry import span


async def count(turn: Turn, model: Model, request: Request, reply: Reply, duration: float = 0.0) -> dict[str, Any]:
    """Charge the reply to the turn's budget. Returns its `tokens` and `cost`, as far as they are known."""
    tokens, budget = reply.tokens, turn.scope.budget
    if tokens is None and (budget.limits_tokens or budget.limits_cost):  # a budget needs at least an estimate
        sent = request.size or sum(map(size_of, request.messages, request.encoded))
        tokens = sent, (len(reply.text.encode()) + sum(len(call.arguments) for call in reply.calls)) // 4 + 1
    if not tokens:
        return {}
    cost = await cost_of(model, tokens, reply.cached, turn.agent.prices) or 0.0
    budget.charge(cost, tokens)
    if not cost:
        return {"tokens": list(tokens)}
    turn.scope.audit("model", model.name, outcome="ok", cost=cost, duration=duration)
    return {"tokens": list(tokens), "cost": cost}


def chat_span(turn: Turn, model: Model) -> AbstractContextManager[dict[str, Any]]:
    attributes = {"gen_ai.request.model": model.name, "gen_ai.conversation.id": turn.scope.thread}
    return span(turn.scope, "chat", model.name, {**attributes, "gen_ai.provider.name": model.provider})


async def ask_aside(
    turn: Turn, model: Model, messages: list[BaseMessage], max_tokens: int | None = None
) -> tuple[str, dict[str, Any]]:
    """The text of a reply that is no part of the conversation, and that no stream shows, with what it spent."""
    encoded, reply, clock = [model.encode(one) for one in messages], Reply(""), time.perf_counter()
    request = Request(messages, encoded, config={"tags": ["nostream"], "callbacks": []}, max_tokens=max_tokens)
    with chat_span(turn, model) as seen:
        await model.fill(request, reply)
        if reply.tokens:
            seen["gen_ai.usage.input_tokens"], seen["gen_ai.usage.output_tokens"] = reply.tokens
    await turn.scope.mark.set(reply.outside)
    return without_thinking(reply.text)[0], await count(turn, model, request, reply, time.perf_counter() - clock)


def together(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """The `tokens` and `cost` of both, as a message's notes have them."""
    tokens = list(added(one.get("tokens", (0, 0)), other.get("tokens")))
    return {"tokens": tokens, "cost": one.get("cost", 0.0) + other.get("cost", 0.0)}
