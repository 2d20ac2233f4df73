"""What a small model is offered at one step: few tools, in few words, with choices that fit the message."""

import re
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from toolrig.graph.exchange.briefing import tables_in
from toolrig.graph.exchange.clarifying import clarifying
from toolrig.graph.exchange.slips import can_be_mended
from toolrig.graph.models.base import Model, Request
from toolrig.graph.models.small import Steering
from toolrig.graph.models.small.forms import ANSWER, Form
from toolrig.graph.models.small.translation import Translator
from toolrig.graph.session.output import FINAL_ANSWER
from toolrig.prompts import language_of, prompt
from toolrig.tools.calls import is_from_user, meta, turn_start
from toolrig.tools.definition.guide import Narrowing
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.util.concurrency import in_thread

MAX_TOOLS = 6
MAX_BESIDE_TABLES = 3
_ALWAYS = (FINAL_ANSWER, "search_tools")
_SEVERAL_PARTS = re.compile(r"(?i)\b(?:and|also|both|plus)\b|[和及与并也、]|[?？].*\S.*[?？]")
# In a request about a table, these words in a tool's name are no sign that it is wanted.
_TABLE_WORDS = "data table file read describe list plot chart run calculate analyse analyze get"


async def steering(
    scope: Scope,
    model: Model,
    request: Request,
    messages: Sequence[BaseMessage],
    translate: Translator,
    has_handles: bool,
) -> Steering:
    turn = messages[max(turn_start(messages), 0) :]
    asked = [str(one.text) for one in reversed(messages) if is_from_user(one)] or [""]
    tables, results = tables_in(scope, messages), [one for one in turn if isinstance(one, ToolMessage)]
    words = re.sub("|".join(map(re.escape, tables)), "", asked[0])
    language = language_of(words)
    tools = [one for one in request.tools if request.tool_choice in ("auto", "required", one.alias)]
    narrowed = {}
    for entry in tools if tables else ():
        guide = entry.handler.guide
        if isinstance(guide, Narrowing) and (schemas := await guide.schemas(asked, tables, scope.user, translate)):
            narrowed[entry] = Form(entry.alias, f"- {entry.alias}: {guide.description(language)}", schemas)
    others = [one for one in tools if one not in narrowed and one.name not in ("run_plan", "read_result")]
    if narrowed or len(others) > MAX_TOOLS:
        words = _with_english(words if tables else " ".join(asked[:2]))
        best = await in_thread(_asked_for if narrowed else _best_matches, others, words)
        best = best or ([] if tables else others[: 2 * MAX_TOOLS])
        others = [one for one in others if one in best or one.name in _ALWAYS or one.policy.pinned]
    forms = [*narrowed.values(), *(Form.of(one.alias, one.tool.description, one.handler.parameters) for one in others)]
    # Beside an analysis, to ask again is easier than to read an old result.
    if any("handle" in meta(one) for one in results) or (has_handles and not narrowed):
        others += (reading := [one for one in tools if one.name == "read_result"])
        # The note on a result says how to call it. It is not listed, so that the system prompt stays as it was.
        forms += [replace(Form.of(one.alias, "", one.handler.parameters), description="") for one in reading]

    made = [(call["name"], call["args"]) for one in turn if isinstance(one, AIMessage) for call in one.tool_calls]
    failed = [name for name, one in {one.name: one for one in results}.items() if one.status == "error"]
    closing = prompt("small_answer" if results else "small_reply", language, request=asked[0][:500])
    closing += prompt("small_failed", language, tools=", ".join(map(str, failed))) if failed else ""
    # Before it has a result, it would write a report or a message about the table out of thin air.
    early = {one.alias for one in others if one.is_write and "sql" not in one.handler.parameters.get("properties", ())}
    choices = [form.name for form in forms if results or not narrowed or form.name not in early]
    if "late" in meta(messages[-1]) and FINAL_ANSWER not in choices:  # the request has been answered already
        choices, closing = [ANSWER], prompt("small_reply", language)
    elif step := clarifying(messages, tools):
        forms, choices = [step[0]], step[1]
    elif sum(one.status == "error" for one in results) == 1 and (wrong := _to_mend(turn[-1], others)):
        choices = [wrong.alias]
    elif results and not failed and not others and not _SEVERAL_PARTS.search(asked[0]):
        choices = [ANSWER]
    elif request.tool_choice == "auto" and FINAL_ANSWER not in choices and (results or not narrowed):
        choices.append(ANSWER)
    return Steering(model, forms, choices, made, closing, language, translate.take_tokens())


def _to_mend(result: BaseMessage, tools: list[RegisteredTool]) -> RegisteredTool | None:
    """The tool whose call must be sent again. A write's own refusal may be the answer, and is never pressed."""
    entry = next((one for one in tools if one.name == result.name), None)
    if not entry or not (can_be_mended(result) or meta(result).get("error", {}).get("kind") == "not_found"):
        return None
    is_malformed = "\n- " in result.text and not meta(result).get("attempts")
    return entry if is_malformed or entry.policy.read_only or entry.policy.category == "data" else None


def _with_english(request: str) -> str:
    hints = (pair.split("=") for pair in prompt("tool_words", language_of(request)).split())
    return request + "".join(f" {english}" for words, english in hints if re.search(words, request, re.IGNORECASE))


def _best_matches(tools: list[RegisteredTool], request: str) -> list[RegisteredTool]:
    from toolrig.tools.search.lexical import LexicalIndex

    texts = [f"{one.name} {one.name} {one.tool.description} {one.policy.keywords}" for one in tools]
    scores = LexicalIndex(texts).scores(request)
    ranked = sorted(range(len(tools)), key=lambda n: -scores[n])
    # A few words in common are weak evidence, so the list is filled up.
    return [tools[n] for n in ranked[:MAX_TOOLS]] if scores.any() else []


def _asked_for(tools: list[RegisteredTool], request: str) -> list[RegisteredTool]:
    """Beside an analysis, only the tools that the request asks for in so many words."""
    from toolrig.tools.search.lexical import CJK, terms

    def words(one: RegisteredTool) -> set[str]:
        pairs = (term for term in terms(one.tool.description[:60]) if CJK.match(term) and len(term) > 1)
        return {*terms(one.name.replace("_", " ")), *pairs}

    wanted = set(terms(request)) - set(terms(_TABLE_WORDS))
    return [one for one in tools if wanted & words(one)][:MAX_BESIDE_TABLES]
