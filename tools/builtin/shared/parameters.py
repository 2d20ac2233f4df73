"""Parameters that cost few tokens. Every request carries the built-in tools' schemas."""

from typing import Annotated

from pydantic import Field

from toolrig.tools.arguments.schemas import Schema, rewrite

_RULES = frozenset(("default", "minimum", "maximum", "minLength", "maxLength", "maxProperties"))


def _without_rules(schema: Schema) -> None:
    bare = rewrite(schema, lambda node: {key: value for key, value in node.items() if key not in _RULES})
    schema.clear()
    schema.update(bare)


# Keeps a parameter's default and bounds out of its schema. They still hold, and the error for a bound states it.
UNSTATED = Field(json_schema_extra=_without_rules)

Text = Annotated[str, UNSTATED]
Filled = Annotated[str, Field(min_length=1), UNSTATED]
Positive = Annotated[int, Field(ge=1), UNSTATED]
Query = Annotated[Filled, Field(max_length=400)]
