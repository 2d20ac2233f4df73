"""The tools that Toolrig itself offers a model: `run_plan`, `read_result` and `search_tools`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from pydantic import BaseModel, ConfigDict

from toolrig.prompts import Language, prompt
from toolrig.tools.definition.policy import Policy
from toolrig.tools.definition.steps import Plan, Step, ordered
from toolrig.tools.definition.tool import Tool, build, tool
from toolrig.tools.errors import ToolNotFoundError
from toolrig.tools.pipeline.scope import enclosing

PAGE = 8_000
MAX_MATCHES = 20
AROUND = 150


class _Step(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    tool: str
    args: dict[str, Any] = {}


def run_plan(steps: list[_Step]) -> Plan:
    return Plan(ordered([Step(step.id, step.tool, step.args) for step in steps]))


def read_result(handle: str, offset: int = 0, search: str = "") -> str:
    running = enclosing()
    scope = running.batch.scope
    if not (stored := scope.store.contents.result(scope.thread, handle[:40].replace("\0", ""))):
        raise ToolNotFoundError(f"This thread has no result with the handle {handle[:40]!r}.")
    (text, running.result.source), offset = stored, max(offset, 0)
    if not search:
        end = min(offset + PAGE, len(text))
        rest = f"Go on with offset={end}." if end < len(text) else "That is the end."
        running.result.add_note(f"Characters {min(offset, end)} to {end} of {len(text)}. {rest}")
        return text[offset:end]
    starts = [
        match.start() for match in islice(re.compile(re.escape(search), re.I).finditer(text, offset), MAX_MATCHES + 1)
    ]
    if len(starts) > MAX_MATCHES:
        running.result.add_note(f"There are more matches. Search on with offset={starts.pop()}.")
    hits = [f"[offset {start}] {text[max(0, start - AROUND) : start + AROUND]}" for start in starts]
    return "\n".join(hits) or "No match."


def search_tools(query: str) -> str:
    scope = enclosing().batch.scope
    entries = scope.tools.rank(query, 8, scope.tools.offered())
    scope.told.found += [entry.name for entry in entries]
    names = ", ".join(entry.alias for entry in entries)
    return prompt("tools_found" if entries else "no_tools_found", scope.tools.language, names=names)


@cache
def own_tool(name: str, language: Language) -> Tool:
    if name == "run_plan":
        return build(name, replace(tool(run_plan).handler, description=prompt(name, language), is_plan=True), Policy())
    function: Callable[..., Any] = read_result if name == "read_result" else search_tools
    return tool(function, description=prompt(name, language), read_only=True, untrusted=False, timeout=300)


OWN_TOOLS = ("run_plan", "read_result", "search_tools")
