"""What is the same for every run of one agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from langchain_core.messages import SystemMessage

from toolrig.graph.models.base import Model
from toolrig.graph.models.loading import load_model
from toolrig.graph.models.prices import has_price
from toolrig.graph.session.output import Outputs
from toolrig.tools.errors import ConfigError
from toolrig.tools.pipeline.scope import Decider
from toolrig.tools.pipeline.scope.hooks import Hooks, Naming
from toolrig.tools.registry import Registry

_REMEMBERED = 64


@dataclass
class AgentConfig:
    """`Agent` documents these. `models` holds the model and then its fallbacks, and `histories` what they were sent."""

    registry: Registry
    models: Sequence[Model]
    system_prompt: str | SystemMessage | Naming | None
    tool_choice: str
    parallel_tool_calls: bool | None
    output: Any
    max_steps: int
    max_tokens: int | None
    max_cost: float | None
    prices: Mapping[str, Sequence[float]]
    model_retries: int
    deciders: Sequence[Decider]
    approval_timeout: float | None
    tool_picker: Model | None
    plans: bool
    timezone: str | None
    check_figures: bool
    small_model: bool | None
    hooks: Hooks
    state_schema: Any
    model_timeout: float
    context_tokens: int | None
    outputs: Outputs = field(default_factory=Outputs)
    histories: dict[tuple[str, Model], Any] = field(default_factory=dict)
    _chosen: dict[Any, tuple[Model, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, price in self.prices.items():
            if not (isinstance(price, list | tuple) and len(price) >= 2 and all(isinstance(n, Real) for n in price)):
                raise ConfigError(f"The price of {name} must be two numbers, for input and output, not {price!r:.80}.")
        if self.max_cost is not None:
            self.check_prices()

    def check_prices(self) -> None:
        """A cost budget means nothing unless every model has a price."""
        for entry in self.registry.catalogue:
            if entry.sub_agent:
                entry.sub_agent.check_prices()
        for model in filter(None, (*self.models, self.tool_picker)):
            self._check_price(model)

    def model_for(self, given: Any, needs_price: bool) -> Model:
        """A model that a hook has chosen. It is loaded once."""
        key = given if isinstance(given, str) else id(given)
        if not (found := self._chosen.get(key)):
            if len(self._chosen) >= _REMEMBERED:
                self._chosen.clear()
            found = self._chosen[key] = load_model(given, self.model_timeout), given
        if needs_price:
            self._check_price(found[0])
        return found[0]

    def _check_price(self, model: Model) -> None:
        if not has_price(model, self.prices):
            raise ConfigError(
                f"max_cost cannot be kept, because {model.name} has no known price. Give the price of a million "
                f'input and output tokens as prices={{"{model.name}": (0.5, 1.5)}}, or (0, 0) if it is free.'
            )
