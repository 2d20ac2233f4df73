"""A support desk on FastAPI: customers ask about their own orders, and a manager approves refunds later.

While a refund waits, the customer chats on, and can withdraw it. Managers hear of it in Slack, and have a day.

export TOOLRIG_STORE=postgresql://user:password@127.0.0.1/desk
export SLACK_BOT_TOKEN=<token> SLACK_CHANNEL='#refunds'
export TOOLRIG_MODEL=deepseek:deepseek-flash
export API_USERS='{"<token>": {"id": "customer-1"}, "<other>": {"id": "m1", "permissions": ["refunds:approve"]}}'
uvicorn --workers 2 --factory --app-dir examples support_api:create_app
"""

import json
import logging
import os
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

import toolrig
from toolrig import (
    Agent,
    Decision,
    Event,
    Pending,
    Registry,
    ToolArgumentError,
    ToolNotFoundError,
    ToolrigError,
    User,
    tool,
    toolkits,
)

SHOP = """
    CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT, item TEXT, paid_cents, refunded_cents);
    INSERT OR IGNORE INTO orders VALUES
        ('1001', 'customer-1', 'Kettle', 3990, 0), ('1002', 'customer-2', 'Desk lamp', 2500, 0)"""
STATUS = {
    toolrig.ThreadNotFoundError: 404,
    toolrig.ThreadAccessError: 404,
    toolrig.ThreadBusyError: 409,
    toolrig.DecisionError: 422,
    toolrig.ConfigError: 422,
}


def shop(sql: str, *parameters: Any) -> list[dict[str, Any]]:
    with closing(sqlite3.connect("shop.db")) as connection, connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(sql, parameters)]


@tool(read_only=True)
def list_orders(user: User) -> list[dict[str, Any]]:
    """List the customer's orders, with what was paid and refunded in cents. Use it to find an order's number."""
    return shop("SELECT id, item, paid_cents, refunded_cents FROM orders WHERE customer = ?", user.id)


def describe_refund(order_id: str, amount: Decimal, user: User) -> str:
    """Raising here refuses the call before the manager is asked."""
    if not (orders := shop("SELECT * FROM orders WHERE id = ? AND customer = ?", order_id, user.id)):
        raise ToolNotFoundError(f"This customer has no order {order_id}.", hint="Call list_orders.")
    left = Decimal(orders[0]["paid_cents"] - orders[0]["refunded_cents"]).scaleb(-2)
    if amount > left:
        raise ToolArgumentError(f"At most {left} can be refunded on this order.")
    return f"Refund {amount} of {left} to {user.id} for order {order_id} ({orders[0]['item']})"


@tool(read_only=False, requires_confirmation=True, approvers="refunds:approve", preview=describe_refund)
def refund(order_id: str, amount: Annotated[Decimal, Field(gt=0, decimal_places=2)], user: User) -> str:
    """Refund all or part of an order, once a manager approves. Use it only when the customer asks for a refund.

    Args:
        order_id: The order's number, such as "1001".
        amount: How much, such as 19.90.
    """
    sql = """UPDATE orders SET refunded_cents = refunded_cents + ?1
        WHERE id = ?2 AND customer = ?3 AND refunded_cents + ?1 <= paid_cents RETURNING id"""
    if not shop(sql, int(amount * 100), order_id, user.id):
        raise ToolArgumentError(f"Order {order_id} does not have {amount} left to refund.", hint="Call list_orders.")
    return f"Refunded {amount}."


class TellManagers:
    """A hook. It hears of each question once, in the worker that asks it."""

    def __init__(self) -> None:
        self.slack = Registry(toolkits.slack())

    async def on_pending(self, pending: Pending) -> None:
        if pending.approvers:
            text = f"{pending.preview}\n{pending.message} Decide {pending.id} at /threads/{pending.thread}/decisions"
            if error := (await self.slack.acall("send_slack_message", {"text": text}, approved=True)).error:
                raise error  # which is logged, and the refund waits all the same


def authenticate(credentials: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    """Put your own sign-in here. The user must never come from the request's body."""
    for token, user in json.loads(os.environ.get("API_USERS", "{}")).items():
        if secrets.compare_digest(credentials.credentials.encode(), token.encode()):
            return User(**user)
    raise HTTPException(401, "Send a valid bearer token.")


Caller = Annotated[User, Depends(authenticate)]


class Message(BaseModel):
    text: str = Field(min_length=1, max_length=20_000)
    thread: str | None = None


def explain(error: ToolrigError) -> tuple[int, str]:
    """Another user's thread looks like one that does not exist, and the details of an outage stay in the log."""
    status = next((status for kind, status in STATUS.items() if isinstance(error, kind)), 503)
    if status == 503:
        logging.getLogger("support_api").error("%s", error)
    return status, {404: "There is no such thread.", 503: "Please try again later."}.get(status, str(error))


async def stream(events: AsyncIterator[Event]) -> StreamingResponse:
    """One JSON object a line. The first event is awaited here, so that a refusal still gets its HTTP status."""
    first = await anext(events)

    async def lines() -> AsyncIterator[str]:
        async with aclosing(events):
            try:
                yield json.dumps(first.to_dict()) + "\n"
                async for event in events:
                    yield json.dumps(event.to_dict()) + "\n"
            except ToolrigError as error:
                yield json.dumps({"type": "error", "text": explain(error)[1]}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


def create_app(model: Any = None, store: str | None = None) -> FastAPI:
    """By default the model is TOOLRIG_MODEL, and the store TOOLRIG_STORE. Without a token, Slack is left out."""
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(SHOP)
    agent = Agent(
        model,
        [list_orders, refund, toolkits.ask_user()],
        store=store,
        system_prompt="You work at a shop's support desk.",
        approval_timeout=timedelta(hours=float(os.environ.get("HOURS_TO_DECIDE", "24"))),
        hooks=[TellManagers()] if os.environ.get("SLACK_BOT_TOKEN") else [],
    )
    app = FastAPI(title="Support desk")

    @app.exception_handler(ToolrigError)
    def refuse(_: Request, error: ToolrigError) -> JSONResponse:
        status, detail = explain(error)
        return JSONResponse({"detail": detail}, status)

    @app.post("/messages")
    async def send(message: Message, user: Caller, idempotency_key: Annotated[str | None, Header()] = None) -> Any:
        """Start a thread, or add to one, also while it waits. A retry with the same Idempotency-Key repeats nothing."""
        if message.thread is not None:
            await agent.aget_run(message.thread, user=user)  # only the server names threads
        return await stream(agent.astream(message.text, thread=message.thread, user=user, request_id=idempotency_key))

    @app.get("/threads")
    def threads(user: Caller) -> list[dict[str, str]]:
        return [{"thread": one.name, "title": one.title, "status": one.status} for one in agent.threads(user=user)]

    @app.get("/threads/{thread}")
    async def latest_run(thread: str, user: Caller) -> dict[str, Any]:
        """Once a manager has decided, its answer is the follow-up."""
        return (await agent.aget_run(thread, user=user)).to_dict()

    @app.get("/pending")
    def pending(user: Caller) -> list[Pending]:
        return agent.pending(user=user)

    @app.post("/threads/{thread}/decisions")
    async def decide(thread: str, decisions: list[Decision], user: Caller) -> dict[str, Any]:
        """A manager approves, edits or rejects. A customer answers a question, or rejects a refund to withdraw it.

        An empty list goes on with a run that was cut short, or whose question has expired.
        """
        return (await agent.aresume(thread, decisions, user=user)).to_dict()

    return app
