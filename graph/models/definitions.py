"""A tool's definition in a form that every provider takes. Calls are still checked against the tool's own schema."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from toolrig.graph.models.presets import PRESETS, is_named
from toolrig.tools.arguments.schemas import Schema, alternatives, flattened, rewrite

if TYPE_CHECKING:
    from toolrig.tools.pipeline.catalogue import RegisteredTool

# llama.cpp writes a bound out as that many rules, and refuses a grammar with 2,000 of them.
MAX_BOUND = 1000

_BOUNDS = frozenset(("maxLength", "minLength", "maxItems", "minItems"))
# OpenAI, Anthropic and Kimi refuse these at the top of a schema.
_NOT_AT_THE_TOP = frozenset(("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref", "if", "then", "else"))


def definition(entry: "RegisteredTool") -> dict[str, Any]:
    """In OpenAI's format."""
    function = dict(entry.definition()["function"])
    schema = function["parameters"]
    if not _NOT_AT_THE_TOP.isdisjoint(schema):
        function["description"] += _choices(schema)
        schema = _one_object(schema)
    return {"type": "function", "function": {**function, "parameters": rewrite(schema, _plain)}}


def providers_own(tools: Any) -> list[Any]:
    """Of the tools that were given to a model itself, those that its provider runs, such as a web search."""
    marks = ("function", "input_schema", "toolSpec", "parameters", "function_declarations")
    return [
        one
        for one in tools or ()
        if isinstance(one, dict) and one.get("type") != "function" and not any(map(one.get, marks))
    ]


def searches(name: str, fields: Mapping[str, Any]) -> bool:
    """Whether the provider reads outside text for a model, by the model's name or by a field of its requests."""
    given = {**fields, **(fields.get("extra_body") or {})}
    return is_named(name, "search") or any(given.get(one) not in (None, False) for one in PRESETS["fields"]["search"])


def _plain(node: Schema) -> Schema:
    for key in _BOUNDS.intersection(node):
        if isinstance(node[key], int | float) and node[key] > MAX_BOUND:
            del node[key]
    if isinstance(fields := node.get("properties"), dict):  # Ollama takes no `true` for a schema
        node["properties"] = {
            name: {} if one is True else one if name in (node.get("required") or ()) else _optional(one)
            for name, one in fields.items()
            if one is not False
        }
    elif node.get("additionalProperties") is True:
        del node["additionalProperties"]
    return node


def _optional(field: Any) -> Any:
    """A field that may be left out need not say that it is then empty, nor offer null for the same."""
    if not isinstance(field, dict) or field.get("default", True) not in (None, "", [], {}, 0):
        return field
    rest = {key: value for key, value in field.items() if key != "default"}
    if field["default"] is None and (options := [one for one in rest.get("anyOf", ()) if one != {"type": "null"}]):
        del rest["anyOf"]
        return {**(options[0] if len(options) == 1 and isinstance(options[0], dict) else {"anyOf": options}), **rest}
    return rest


def _one_object(schema: Schema) -> Schema:
    properties = {}
    for name, field in flattened(schema, schema).get("properties", {}).items():
        if name not in schema.get("properties", ()):
            options = [one for index, one in enumerate(field["anyOf"]) if one not in field["anyOf"][:index]]
            field = {"anyOf": options} if len(options) > 1 else next(iter(options), {})
        properties[name] = field
    kept = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    return {**kept, "properties": properties, "required": _required(schema, schema)}


def _required(root: Schema, schema: Any, depth: int = 0) -> list[str]:
    """The fields that every valid call has."""
    if not isinstance(schema, dict) or depth > 8:
        return []
    parts = [*schema.get("allOf", ()), *(alternatives(root, {"$ref": schema["$ref"]}) if "$ref" in schema else ())]
    names = [*schema.get("required", ()), *(name for part in parts for name in _required(root, part, depth + 1))]
    if options := [_required(root, one, depth + 1) for one in schema.get("anyOf") or schema.get("oneOf") or ()]:
        names += [name for name in options[0] if all(name in option for option in options)]
    return list(dict.fromkeys(names))


def _choices(schema: Schema) -> str:
    """In words, what the alternatives said."""
    always = _required(schema, schema)
    options = [_required(schema, one) for one in schema.get("anyOf") or schema.get("oneOf") or ()]
    groups = dict.fromkeys(" and ".join(name for name in option if name not in always) for option in options)
    return f"\nGive {'; or '.join(groups)}." if len(groups) > 1 and all(groups) else ""
