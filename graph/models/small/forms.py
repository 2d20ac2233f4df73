"""A tool as a small model is shown it, in a few lines, and as its reply is held to it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from toolrig.tools.arguments.schemas import Schema
from toolrig.tools.util.serialise import to_json

ANSWER = "answer_user"
_MAX_DEPTH = 6
_MAX_DESCRIPTION = 160


@dataclass(frozen=True)
class Form:
    """`schemas` are alternatives. A required field that has only one value is filled in, not written by the model."""

    name: str
    description: str
    schemas: Sequence[Schema]

    @classmethod
    def of(cls, name: str, description: str, parameters: Schema) -> "Form":
        schema = _simple(parameters, parameters, 0)
        for field, simple in list(
            schema["properties"].items()
        ):  # it would fill an optional free-form object with guesses
            if field not in schema["required"] and _kind(simple) == "object":
                del schema["properties"][field]
        lines = [f"- {name}: {_short(description, parameters=schema['properties'])}"]
        for field, simple in schema.get("properties", {}).items():
            kind, rules = (
                _kind(simple) + ", optional" * (field not in schema["required"]),
                parameters["properties"][field],
            )
            said = _short(rules.get("description", ""), sentences=2) if isinstance(rules, dict) else ""
            lines.append(f"  {field} ({kind}){said and ': '}{said}")
        return cls(name, "\n".join(lines), [schema])

    def written(self, schema: Schema) -> Schema:
        """One of the alternatives, less the fields that all of them fix alike."""
        each = [_fixed(one) for one in self.schemas]
        known = {name for name, value in _fixed(schema).items() if all(one.get(name, self) == value for one in each)}
        fields = {name: rules for name, rules in schema.get("properties", {}).items() if name not in known}
        required = [name for name in schema.get("required", ()) if name in fields]
        return {"additionalProperties": False, **schema, "properties": fields, "required": required}

    def only_choice(self) -> dict[str, Any]:
        """The arguments, if there is nothing left to choose."""
        return {} if any(self.written(one)["properties"] for one in self.schemas) else self.completed({})

    def completed(self, given: dict[str, Any]) -> dict[str, Any]:
        """The model's fields, and then the fixed ones that it was spared."""
        first = self.schemas[0]
        spared = _fixed(first).keys() - self.written(first)["properties"].keys() - given.keys()
        return {**given, **{name: value for name, value in _fixed(first).items() if name in spared}}


def reply_schema(forms: Sequence[Form], may_answer: bool) -> Schema:
    def choice(**fields: Schema) -> Schema:
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    calls = [choice(name={"const": form.name}, arguments=form.written(one)) for form in forms for one in form.schemas]
    return {"anyOf": [*calls, *[choice(name={"const": ANSWER})] * may_answer]}


def _fixed(schema: Schema) -> dict[str, Any]:
    fields = schema.get("properties", {})
    return {name: fields[name]["const"] for name in schema.get("required", ()) if "const" in fields.get(name, ())}


def _simple(schema: Any, root: Schema, depth: int) -> Schema:
    """Only what every engine's grammar takes. The pipeline checks the rest."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return {}
    if reference := schema.get("$ref"):
        return _simple(root.get("$defs", {}).get(reference.rpartition("/")[2]), root, depth + 1)
    if depth and (branches := schema.get("anyOf") or schema.get("oneOf")):
        return {"anyOf": [_simple(one, root, depth + 1) for one in branches]}
    simple = {key: schema[key] for key in ("type", "enum", "const") if key in schema}
    if "items" in schema:
        simple["items"] = _simple(schema["items"], root, depth + 1)
    if schema.get("properties") or not depth:
        fields = {name: _simple(one, root, depth + 1) for name, one in schema.get("properties", {}).items()}
        simple |= {"properties": fields, "required": [one for one in schema.get("required", ()) if one in fields]}
        simple["additionalProperties"] = schema.get("additionalProperties") is True
    return simple


def _kind(schema: Schema) -> str:
    if "enum" in schema:
        return " or ".join(map(to_json, schema["enum"][:20]))
    if "anyOf" in schema:
        return " or ".join(_kind(one) for one in schema["anyOf"] if one.get("type") != "null")
    if schema.get("properties"):
        return f"{{{', '.join(f'{name}: {_kind(one)}' for name, one in schema['properties'].items())}}}"
    return f"list of {_kind(schema['items'])}" if "items" in schema else str(schema.get("type", "any"))


def _short(text: str, sentences: int = 1, parameters: Collection[str] = ()) -> str:
    """The first sentences, and any others that describe one of the parameters by naming it in backticks."""
    parts = re.split(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+|(?<=。)|\n\s*\n", text.strip())
    naming = [part for part in parts[sentences:] if any(f"`{name}`" in part for name in parameters)]
    kept = (" ".join(" ".join(some).split())[:_MAX_DESCRIPTION] for some in (parts[:sentences], naming))
    return " ".join(kept).strip()
