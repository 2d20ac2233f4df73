"""Checks of tools' names, descriptions, schemas and policies, for the faults that make a model misuse them."""

import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from toolrig.lint import words as lexicon
from toolrig.lint.words import listed_choices, new_words, words_of
from toolrig.tools.arguments.schemas import Schema
from toolrig.tools.definition.docstrings import parse_docstring
from toolrig.tools.definition.tool import Tool, ToolLike, tool as as_tool
from toolrig.tools.search.lexical import LexicalIndex, terms

FIXES = {
    "vague-name": "Name the action and its object, as in get_order_status.",
    "similar-name": "Merge the two, or put what differs in their names.",
    "vague-description": "Say what the tool does, to what, and what it returns.",
    "similar-description": "Merge the two, or say in each when to use the other.",
    "no-guidance": 'Add a sentence such as "Use it when ...; for ..., use other_tool instead."',
    "undescribed-parameter": "Describe it, under Args: or in the schema, with its format and an example.",
    "unclear-parameter": "Give it a telling name, a type, and a description with its format or unit and an example.",
    "choices-in-prose": "Type it as Literal[...], or give the schema an enum, so that other values are refused.",
    "two-jobs": "Split it into one tool for each job, each with its own policy.",
    "schema-mismatch": "Change the schema, the docstring or the function so that they agree.",
    "unconfirmed-destructive": "Set read_only=False, and requires_confirmation to True or to a function.",
    "undeclared-read": "Set read_only=True, so that it can be retried. If it has effects, set read_only=False.",
}
SIMILAR = 0.75
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}

Faults = Iterator[tuple[str, str]]


@dataclass(frozen=True)
class Finding:
    """One fault in one tool. `message` says what is wrong, and `fix` how to mend it."""

    tool: str
    rule: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.tool} [{self.rule}] {self.message} {self.fix}"


def lint(tools: Iterable[ToolLike]) -> list[Finding]:
    """The faults of these tools, tool by tool. No tool is run."""
    checked = [as_tool(one) for one in tools]
    return [
        Finding(tool.name, rule, message, FIXES[rule])
        for tool, alike in zip(checked, _lookalikes(checked), strict=True)
        for faults in (_wording(tool), alike, _parameters(tool), _jobs(tool), _handler(tool), _policy(tool))
        for rule, message in faults
    ]


def _wording(tool: Tool) -> Faults:
    words = [word for word in words_of(f"{tool.policy.namespace or ''} {tool.name}") if len(word) > 1]
    if set(words) <= lexicon.VAGUE or (len(words) == 1 and words[0] in lexicon.VAGUE_ALONE):
        yield "vague-name", "The name does not say what the tool works on."
    if not tool.description.strip() or lexicon.PLACEHOLDER.match(tool.description):
        yield "vague-description", "It has no description."
    elif new_words(tool.description, tool.name) < 2:
        yield "vague-description", "The description says little that the name does not."
    if not lexicon.GUIDANCE.search(" ".join(tool.description.split())):
        yield "no-guidance", "The description does not say when to use the tool, or when not to."


def _lookalikes(tools: list[Tool]) -> Iterator[list[tuple[str, str]]]:
    """Each tool's likenesses to earlier ones."""
    index = LexicalIndex([tool.description for tool in tools])
    described = [set(terms(tool.description)) for tool in tools]
    named: dict[tuple[str | None, frozenset[str]], int] = {}
    for position, (tool, own) in enumerate(zip(tools, described, strict=True)):
        faults = []
        words = [lexicon.SYNONYMS.get(word, word) for word in words_of(tool.name) if word not in lexicon.NAME_PADDING]
        twin = named.setdefault((tool.policy.namespace, frozenset(" ".join(terms(w)) or w for w in words)), position)
        if twin != position and not _told_apart(tool, tools[twin]):
            faults.append(("similar-name", f"The name means much the same as {tools[twin].name}."))
        if position and own:
            nearest = int(index.scores(tool.description)[:position].argmax())
            other, theirs = tools[nearest], described[nearest]
            if len(own & theirs) >= SIMILAR * len(own | theirs) and not _told_apart(tool, other):
                faults.append(("similar-description", f"The description is nearly that of {other.name}."))
        yield faults


def _told_apart(one: Tool, other: Tool) -> bool:
    """One names the other, or they differ in namespace or in direction, as csv_to_json and json_to_csv do."""
    if one.policy.namespace != other.policy.namespace:
        return True
    if one.name == other.name:
        return False
    return all("to" in words_of(tool.name) for tool in (one, other)) or any(
        len(words_of(a.name)) > 1 and re.search(rf"\b{re.escape(a.name)}\b", b.description, re.ASCII)
        for a, b in ((one, other), (other, one))
    )


def _forms(schema: Any) -> list[Schema]:
    """A schema with its alternatives and its items' schemas."""
    if not isinstance(schema, dict):
        return []
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ()), schema.get("items")]
    return [schema, *(form for one in inner for form in _forms(one))]


def _fields(schema: Schema, prefix: str = "") -> Iterator[tuple[str, list[Schema]]]:
    """Every parameter and nested field, by its dotted path. A field that its parent's text explains is left out."""
    for form in _forms(schema):
        for name, child in form.get("properties", {}).items():
            if not (prefix and name in words_of(schema.get("description", ""))):
                yield prefix + name, _forms(child) or [{}]
            yield from _fields(child, f"{prefix}{name}.")


def _description(forms: list[Schema]) -> str:
    return next((str(form["description"]).strip() for form in forms if form.get("description")), "")


def _parameters(tool: Tool) -> Faults:
    for path, forms in _fields(tool.parameters):
        name, text = path.rpartition(".")[2], _description(forms)
        keywords = {keyword for form in forms for keyword in form}
        terse = name in lexicon.VAGUE or (len(name) == 1 and name.isascii())
        if not (text or f"`{path}`" in tool.description):
            yield "undescribed-parameter", f"{path} has no description."
        if lexicon.MEANINGLESS_PARAMETER.fullmatch(name) or (terse and text and new_words(text, name) < 2):
            yield "unclear-parameter", f"The name {path} does not say what to pass."
        elif text and not new_words(text, name) and "enum" not in keywords:
            yield "unclear-parameter", f"The description of {path} only repeats its name."
        elif not keywords & {"type", "enum", "const", "$ref"} and not re.search(r"(?i)\bany\b|任意|任何", text):
            yield "unclear-parameter", f"{path} has no type."
        if not keywords & {"enum", "const", "pattern"} and any(form.get("type") == "string" for form in forms):
            mention = re.search(
                rf"\b{re.escape(name)}\b`?((?: must| can| is|[:：]| ?只能| ?可选| ?取值).*)", tool.description, re.A
            )
            if choices := listed_choices(text) or (mention and listed_choices(mention[1])):
                yield "choices-in-prose", f"{path} takes any text, yet its choices are listed: {choices}."


def _halves(name: str) -> list[list[str]]:
    """A name's words, split where it joins two things."""
    return [half.split() for half in re.split(r" (?:and|or|then|并|和|或) ", " ".join(words_of(name)))]


def _jobs(tool: Tool) -> Faults:
    if tool.handler.is_plan:  # a composite is meant to join jobs
        return
    halves = _halves(tool.name)
    if len(halves) > 1 and all(half[0] in lexicon.VERBS for half in halves):
        yield "two-jobs", "The name joins two actions."
    elif second := lexicon.SECOND_JOB.search(re.split(r"\.\s(?!(?:It )?[Aa]lso)|。|\n\n", tool.description)[0]):
        yield "two-jobs", f'The description adds a second action: "{second[0]}".'
    for path, forms in _fields(tool.parameters):
        if path in lexicon.SELECTORS:
            choices = " ".join(str(choice) for form in forms for choice in form.get("enum", ()))
            actions = lexicon.VERBS.intersection(words_of(choices or _description(forms)))
            if len(actions) > 1 and actions & lexicon.WRITES and actions & (lexicon.READS | lexicon.IRREVERSIBLE):
                yield "two-jobs", f"{path} chooses between jobs: {', '.join(sorted(actions))}."


def _handler(tool: Tool) -> Faults:
    handler, properties = tool.handler, tool.parameters["properties"]
    required = tool.parameters.get("required", ())
    for name in required:
        if name not in properties:
            yield "schema-mismatch", f"The schema requires {name}, but does not define it."
    try:
        signature = inspect.signature(handler.function).parameters
    except ValueError:  # some functions written in C have none
        return
    named = {name: one for name, one in signature.items() if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)}
    if not any(one.kind is one.VAR_KEYWORD for one in signature.values()):
        documented = parse_docstring(inspect.getdoc(handler.function) or "", named)[1]
        for name in {**documented, **properties}:
            if name not in named:
                source = "schema" if name in properties else "docstring"
                yield "schema-mismatch", f"The {source} has {name}, which the function does not take."
    for name, parameter in named.items():
        if name in handler.injected:
            continue
        own, schema = parameter.default, (_forms(properties.get(name)) or [{}])[0]
        needed = own is parameter.empty
        # A pydantic model fills in its defaults. A plain schema's never reach the function.
        if needed and name not in (properties if handler.closed else required):
            yield "schema-mismatch", f"The function needs {name}, which the schema does not require."
        elif not (needed or handler.closed) and own not in (None, schema.get("default", own)):
            yield "schema-mismatch", f"{name} defaults to {schema['default']!r} in the schema, but to {own!r}."
        annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
        taken = next((kind for python, kind in _JSON_TYPES.items() if python.__name__ == annotation), None)
        given = schema.get("type")
        if taken and isinstance(given, str) and given != taken and (given, taken) != ("integer", "number"):
            yield "schema-mismatch", f"{name} is of type {given} in the schema, but {annotation} in the function."


def _policy(tool: Tool) -> Faults:
    policy = tool.policy
    verbs = set() if tool.handler.is_plan else _verbs(tool)  # a composite's steps have their own policies
    risky = verbs & (lexicon.ERASES if policy.read_only else lexicon.IRREVERSIBLE)
    if risky and not policy.requires_confirmation:
        yield "unconfirmed-destructive", f'"{min(risky)}" is hard to undo, yet the tool can run with nobody asked.'
    if policy.read_only is None and verbs and verbs <= lexicon.READS:
        yield "undeclared-read", "It seems only to read, but is treated as a write."


def _verbs(tool: Tool) -> set[str]:
    """What a tool does: the first known verb of each half of its name, or else its description's first word."""
    found = {verb for half in _halves(tool.name) for verb in [word for word in half if word in lexicon.VERBS][:1]}
    opening = [word for word in words_of(tool.description) if word not in ("permanently", "永久")][:1]
    forms = {form for word in opening for form in (word, word.removesuffix("s"), word.removesuffix("es"))}
    return found or forms & lexicon.VERBS
