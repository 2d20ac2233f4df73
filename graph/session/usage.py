"""What a turn has used."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from toolrig.graph.state import Paused
from toolrig.tools.calls import Slot, meta


@dataclass
class Usage:
    """What a run has used.

    Attributes:
        steps: The replies of the agent's own model.
        input_tokens, output_tokens, total_tokens: Also those of its sub-agents, its tool picker and its summaries.
        cost: The price of those tokens, where it is known, and of each attempt at a tool that has a `cost`.
    """

    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    cost: float = 0.0

    def add(self, messages: Iterable[BaseMessage], paused: Paused | None = None) -> "Usage":
        """Count these messages, and the calls of a reply that is paused."""
        for message in messages:
            self._count(meta(message))
            if isinstance(message, AIMessage):
                self.steps += 1
                if tokens := message.usage_metadata:
                    self._count({"tokens": (tokens["input_tokens"], tokens["output_tokens"])})
        if paused:
            finished = (record for slot, record in paused["finished"].items() if not Slot(slot).depth)
            for record in (*finished, paused.get("spent", {})):
                self._count(record)
        return self

    def _count(self, notes: Mapping[str, Any]) -> None:
        self.cost += notes.get("cost", 0.0)
        if tokens := notes.get("tokens"):
            self.input_tokens += tokens[0]
            self.output_tokens += tokens[1]
            self.total_tokens = self.input_tokens + self.output_tokens
