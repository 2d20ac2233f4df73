"""Settings. Each is read from the argument of that name, then TOOLRIG_<NAME> in the environment, then in `.env`."""

from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError, field_validator

from toolrig.tools.environment import setting
from toolrig.tools.errors import ConfigError
from toolrig.tools.store import DEFAULT_STORE


class Settings(BaseModel):
    model: str | None = None
    store: str = DEFAULT_STORE
    timezone: str | None = None
    max_steps: PositiveInt = 25
    max_tokens: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    context_tokens: PositiveInt | None = None
    max_concurrency: PositiveInt = 64
    model_retries: NonNegativeInt = 3
    model_timeout: PositiveFloat = 300.0
    approval_timeout: float | None = Field(None, gt=0, allow_inf_nan=False)
    check_figures: bool = True
    small_model: bool | None = None

    @field_validator("approval_timeout", mode="before")
    @classmethod
    def _in_seconds(cls, given: Any) -> Any:
        return given.total_seconds() if isinstance(given, timedelta) else given

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except (LookupError, OSError):
            raise ValueError("no such time zone; use a name such as Asia/Shanghai") from None


def load_settings(**given: Any) -> Settings:
    found = {name: setting(f"TOOLRIG_{name.upper()}") for name in Settings.model_fields}
    try:
        return Settings.model_validate({k: v for k, v in (*found.items(), *given.items()) if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise ConfigError(f"The setting {name} (TOOLRIG_{name.upper()}) is wrong: {problem['msg']}.") from None
