"""What the nodes share while the graph is invoked once."""

from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from toolrig.graph.exchange.request import Exchange
from toolrig.graph.session.config import AgentConfig
from toolrig.graph.session.turns import Turn
from toolrig.graph.state import State, paused_reply
from toolrig.tools.errors import ToolrigError
from toolrig.tools.pipeline.scope import Batch
from toolrig.tools.threads.session import Session

KEY = "__toolrig"  # in `configurable`, where the two underscores keep it out of checkpoints and traces


class Invocation:
    """One invocation of the graph, on a thread that it holds.

    Attributes:
        nodes: How many nodes have begun.
        refusal: Why a decision was not taken.
        took_message: The agent node has looked for a new message.
        delegated_by: The batch whose call this invocation is, for a sub-agent.
    """

    def __init__(self, agent: AgentConfig, session: Session, delegated_by: Batch | None = None) -> None:
        self.agent, self.session, self.delegated_by = agent, session, delegated_by
        self.nodes = 0
        self.refusal: ToolrigError | None = None
        self.took_message = False
        self._exchange: Exchange | None = None

    @staticmethod
    async def enter(state: State, config: RunnableConfig) -> tuple["Invocation", list[BaseMessage]]:
        """Begin a node. Unless the node says otherwise, the run then counts as cut short."""
        invocation: Invocation = config["configurable"][KEY]
        session, messages = invocation.session, cast(list[BaseMessage], state["messages"])
        if not invocation.nodes:
            await session.follow(messages)
            if session.stopped_by.startswith("max_"):  # going on after a budget's stop grants the budget again
                session.memo["counted_from"] = len(messages)
        invocation.nodes += 1
        session.bookmark(messages)
        session.end("stopped", "interrupted")
        return invocation, messages

    async def exchange(self, state: State, runtime: Any, anew: bool = False) -> Exchange:
        """The exchange with the model about the thread's turn. It begins `anew` once another message is accepted."""
        if self._exchange is None or anew:
            messages = cast(list[BaseMessage], state["messages"])
            turn = Turn(self.agent, self.session, messages, paused_reply(state), runtime.context)
            await turn.read_instructions()
            self._exchange = Exchange(turn, messages)
        return self._exchange

    def batch(self, state: State, config: RunnableConfig, runtime: Any, **fields: Any) -> Batch:
        exchange = self._exchange
        assert exchange, "a node takes up the exchange first"
        scope = exchange.turn.scope
        return Batch(scope, state, config, runtime, exchange.steered_by, delegated_by=self.delegated_by, **fields)

    async def close(self) -> None:
        if self._exchange and self._exchange.early:
            await self._exchange.early.drop()
