"""Which tools a request offers. Within a thread the list only grows, so that providers' prompt caches hit."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import HumanMessage

from toolrig.graph.exchange.costs import ask_aside
from toolrig.graph.models.base import Model
from toolrig.graph.models.errors import ModelError
from toolrig.graph.models.tokens import size_of_tools
from toolrig.graph.session.turns import Turn
from toolrig.prompts import prompt
from toolrig.tools.calls import Call
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.util.concurrency import in_thread

BIND_ALL_UP_TO = 20
MATCHES = 10
CANDIDATES = 30
MAX_BOUND = 128  # OpenAI's and DeepSeek's limit


class ToolSelection:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._tools: list[RegisteredTool] | None = None
        self._size: tuple[object, int] = (None, 0)

    def add(self, names: Iterable[str]) -> None:
        """Append tools. A full list loses its older half at once, so that caches miss once and not at every step."""
        added, wanted = self._turn.memo.setdefault("bound", []), dict.fromkeys(names)
        if new := [name for name in wanted if name not in added]:
            added += new
            if len(added) > MATCHES and len(added) > (room := max(MAX_BOUND - len(self._fixed()), MATCHES)):
                kept = {*added[-room // 2 :], *wanted, *self._turn.scope.tools.extra, "read_result"}
                added[:] = [name for name in added if name in kept]
            self._tools = None

    async def match(self, request: str) -> dict[str, Any]:
        """With too many tools to bind them all, add the best matches for a user's message. Returns what that spent."""
        tools, picker = self._turn.scope.tools, self._turn.agent.tool_picker
        if len(tools.catalogue) <= BIND_ALL_UP_TO or len(offered := tools.offered()) <= BIND_ALL_UP_TO:
            return {}
        ranked = await in_thread(tools.rank, request[:4000], CANDIDATES if picker else MATCHES, offered)
        picked, spent = await self._pick(picker, request, ranked) if picker and ranked else ([], {})
        self.add(entry.name for entry in (picked or ranked)[:MATCHES])
        return spent

    def tools(self) -> list[RegisteredTool]:
        if self._tools is None:
            fixed = self._fixed()
            added = [entry for entry in self._entries(self._turn.memo.get("bound", ())) if entry not in fixed]
            self._tools = [*fixed, *added][-MAX_BOUND:]
        return self._tools

    def size(self) -> int:
        """The tokens that `tools` take."""
        if self._size[0] is not (tools := self.tools()):
            self._size = tools, size_of_tools(tools)
        return self._size[1]

    def _fixed(self) -> dict[RegisteredTool, None]:
        always = offered = self._turn.scope.tools.offered()
        own = ["run_plan"] if offered and self._turn.agent.plans else []
        own += ["read_result"] if offered else []  # from the start, since a tool that came later would void the caches
        if len(offered) > BIND_ALL_UP_TO:
            always, own = [entry for entry in offered if entry.policy.pinned], ["search_tools", *own]
        return dict.fromkeys([*always, *self._entries(own)])

    def _entries(self, names: Iterable[str]) -> list[RegisteredTool]:
        tools = self._turn.scope.tools
        found = dict.fromkeys(tools.find(Call("", name, {})) for name in names)
        return [entry for entry in found if entry and tools.may_use(entry)]

    async def _pick(
        self, picker: Model, request: str, candidates: list[RegisteredTool]
    ) -> tuple[list[RegisteredTool], dict[str, Any]]:
        """The candidates that the picker names, which are none if it fails, and what it spent."""
        listing = "\n".join(f"{entry.alias}: {entry.tool.description[:200]}" for entry in candidates)
        question = HumanMessage(prompt("pick_tools", self._turn.scope.tools.language, request=request, tools=listing))
        text, spent = "", dict[str, Any]()
        with contextlib.suppress(ModelError):
            text, spent = await ask_aside(self._turn, picker, [question])
        named = set(re.findall(r'"([\w-]+)"', text))
        return [entry for entry in candidates if entry.alias in named], spent
