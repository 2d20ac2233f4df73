"""`Registry`: a set of tools, and the pipeline with no model."""

import copy
import os
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool

from toolrig.prompts import Language
from toolrig.tools.arguments.parsing import parse_arguments
from toolrig.tools.calls import Call, Result, Slot
from toolrig.tools.decisions import Pending
from toolrig.tools.definition.context import User, id_of
from toolrig.tools.definition.tool import Tool, ToolLike
from toolrig.tools.errors import ConfigError, ToolArgumentError
from toolrig.tools.pipeline.call import run_call
from toolrig.tools.pipeline.catalogue import Catalogue, Policies, RegisteredTool
from toolrig.tools.pipeline.limiters import SharedSemaphore
from toolrig.tools.pipeline.meta_tools import OWN_TOOLS, own_tool
from toolrig.tools.pipeline.provenance import inherit_mark
from toolrig.tools.pipeline.raw import read_call, read_messages
from toolrig.tools.pipeline.scheduler import schedule
from toolrig.tools.pipeline.scope import Batch, Decider, Mark, Scope
from toolrig.tools.pipeline.scope.deferred import DeferredCalls
from toolrig.tools.pipeline.scope.ledger import LedgerView
from toolrig.tools.pipeline.scope.questions import OpenQuestions
from toolrig.tools.pipeline.scope.toolbox import Toolbox
from toolrig.tools.pipeline.scope.trail import Trail
from toolrig.tools.store import Store
from toolrig.tools.store.audit import AuditEntry, Stats
from toolrig.tools.store.threads import Thread
from toolrig.tools.util.concurrency import run_sync
from toolrig.tools.util.forks import PerProcess
from toolrig.tools.util.serialise import digest

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

    from toolrig.tools.search.index import ToolIndex


class Registry:
    """Tools by name. Every call goes through validation, permissions, approval, limits, the ledger and the audit trail.

    Args:
        tools: Toolrig tools, LangChain tools, plain functions, or lists of them such as toolkits.
        policies: Options by name pattern, such as `{"get_*": {"read_only": True}}`. Later patterns win.
        store: A SQLite path, ":memory:" or a PostgreSQL URL.
        embeddings: For `search`: LangChain embeddings, a model's name, or False for words alone.
        max_concurrency: How many calls of one run may run at once.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike | Iterable[ToolLike]] = (),
        *,
        policies: Policies | None = None,
        store: str | os.PathLike[str] | Store = ":memory:",
        embeddings: "Embeddings | str | bool | None" = None,
        max_concurrency: int = 64,
    ) -> None:
        if max_concurrency < 1:
            raise ConfigError("max_concurrency must be 1 or more.")
        self.catalogue = Catalogue(policies or {})
        self.store = store if isinstance(store, Store) else Store(store)
        self.embeddings, self.max_concurrency = embeddings, max_concurrency
        self._own: dict[tuple[str, Language], RegisteredTool] = {}
        self._index: tuple[ToolIndex, list[RegisteredTool]] | None = None
        self._indexing = PerProcess(threading.Lock)
        for one in _flattened(tools):
            self.register(one)

    def __iter__(self) -> Iterator[Tool]:
        return (entry.tool for entry in self.catalogue)

    def __len__(self) -> int:
        return len(self.catalogue)

    def __contains__(self, name: str) -> bool:
        return self.catalogue.get(name) is not None

    def __getitem__(self, name: str) -> Tool:
        if not (entry := self.catalogue.get(name)):
            raise KeyError(name)
        return entry.tool

    def register(self, tool: ToolLike) -> Tool:
        """Add a tool. A name that is taken is an error."""
        return self.catalogue.add(tool).tool

    def definitions(self, category: str | None = None, namespace: str | None = None) -> list[dict[str, Any]]:
        """The tools in OpenAI's format, under names that providers accept. `call` takes those names too."""
        return [copy.deepcopy(entry.definition()) for entry in self._filtered(category, namespace)]

    def search(
        self, query: str, limit: int = 5, category: str | None = None, namespace: str | None = None
    ) -> list[Tool]:
        """The tools that best match a request, best first."""
        among = self._filtered(category, namespace) if category or namespace else None
        return [entry.tool for entry in self.rank(query, limit, among)]

    def call(self, name: str, args: dict[str, Any] | str | None = None, **options: Any) -> Result:
        """`acall`, for sync code."""
        return run_sync(self.acall(name, args, **options))

    async def acall(
        self,
        name: str,
        args: dict[str, Any] | str | None = None,
        *,
        approved: bool = False,
        ask: Callable[[Pending], Any] | None = None,
        user: User | None = None,
        context: Any = None,
        thread: str | None = None,
        dry_run: bool = False,
    ) -> Result:
        """Run one call. A failure is in the result, not raised.

        Args:
            args: A dict, or JSON text as a model sends it.
            approved: Approve this call, if it needs approval. That never repeats a write whose outcome is unknown.
            ask: Stands for a person, who decides the rest. Given a `Pending`, it returns a `Decision`, a bool or None.
            thread: Calls with one thread name share its untrusted mark, its ledger and its large results.
            dry_run: Check the call and give its preview, without running it.
        """
        deciders = _deciders(user, approved, ask)
        scope = self.scope(user, await self._thread(thread, user), context=context, deciders=deciders, dry_run=dry_run)
        try:
            key = secrets.token_hex(8)
            result = await run_call(Batch(scope), _call(f"call-{key}", name, args, Slot.of(key, 0)))
        finally:
            await scope.trail.flush()
        assert isinstance(result, Result), "with nobody to come back to it, no call waits"
        return result

    def run_calls(self, tool_calls: Iterable[Any] | None, **options: Any) -> list[dict[str, str]]:
        """`arun_calls`, for sync code."""
        return run_sync(self.arun_calls(tool_calls, **options))

    async def arun_calls(
        self,
        tool_calls: Iterable[Any] | None,
        *,
        messages: Iterable[Any] = (),
        thread: str | None = None,
        approved: bool = False,
        ask: Callable[[Pending], Any] | None = None,
        user: User | None = None,
        context: Any = None,
    ) -> list[dict[str, str]]:
        """Run a reply's tool calls, scheduled as an agent's are, and give a tool message for each in OpenAI's format.

        Args:
            tool_calls: As OpenAI's SDK gives them, or their dicts.
            messages: The conversation so far. It shows what the user wrote and what outside text has been read.
            thread: Keeps the untrusted mark and the ledger. The same calls sent again at once repeat no write.
            approved, ask: As for `acall`.
        """
        sent, history = list(map(read_call, tool_calls or ())), read_messages(messages)
        record, key = await self._thread(thread, user), digest(sent)
        if record:
            claims = await self.store.run(self.store.ledger.claims, record.name)
            key += str(sum(not claim.slot.startswith(key) for claim in claims))  # after other writes, they are new
        scope = self.scope(user, record, context=context, deciders=_deciders(user, approved, ask))
        scope = replace(scope, ledger=LedgerView(self.store, scope.thread, key))
        await inherit_mark(scope, history)
        batch = Batch(scope, {"messages": history}, steered_by=scope.mark.untrusted_by)
        calls = [_call(*one, Slot.of(key if record else secrets.token_hex(8), at)) for at, one in enumerate(sent)]
        try:
            ends = await schedule(scope.tools, calls, lambda call, earlier, _: run_call(batch, call, earlier))
        finally:
            await scope.trail.flush()
        return [
            {"role": "tool", "tool_call_id": end.id, "content": end.text} for end in ends if isinstance(end, Result)
        ]

    def audit(
        self,
        thread: str | None = None,
        *,
        tool: str | None = None,
        user: User | None = None,
        limit: int = 1000,
        everybody: bool = False,
    ) -> list[AuditEntry]:
        """The latest lines of the audit trail, oldest first.

        They are those of the user's calls or, with no user, of the threads that have no owner. `everybody` gives all.
        """
        return self.store.audit.entries(thread, tool, id_of(user), limit, everybody)

    def stats(self, thread: str | None = None, *, user: User | None = None, everybody: bool = False) -> Stats:
        """Calls, errors, durations and cost, in total and by tool. It covers the same calls as `audit`."""
        return self.store.audit.stats(thread, id_of(user), everybody)

    def scope(self, user: User | None, thread: Thread | None = None, **fields: Any) -> Scope:
        """A scope for the user's calls. `fields` replace its defaults."""
        store, name = fields.pop("store", self.store), thread.name if thread else ""
        defaults = {
            "tools": self._toolbox(user),
            "mark": Mark(store, name, thread.untrusted_by if thread else ""),
            "questions": OpenQuestions(name),
            "deferred": DeferredCalls(thread.memo if thread else {}),
            "ledger": LedgerView(store, name),
            "trail": Trail(store, name),
            "slots": SharedSemaphore(self.max_concurrency),
        }
        return Scope(store, name, **{**defaults, **fields})

    def offered(self, user: User | None = None) -> list[Tool]:
        """The tools that the user has permission to use."""
        return [entry.tool for entry in self._toolbox(user).offered()]

    def find(self, name: str) -> RegisteredTool | None:
        """The tool that a model means by a name, which may be one of Toolrig's own."""
        return self.catalogue.get(name) or self.own_tool(name, "en")

    def own_tool(self, name: str, language: Language) -> RegisteredTool | None:
        if name in OWN_TOOLS and (name, language) not in self._own:
            self._own[name, language] = RegisteredTool(own_tool(name, language))
        return self._own.get((name, language))

    def rank(self, query: str, limit: int, among: Sequence[RegisteredTool] | None = None) -> list[RegisteredTool]:
        from toolrig.tools.search.index import ToolIndex

        if limit < 1 or not self.catalogue or among == []:
            return []
        with self._indexing.get():
            if self._index is None or len(self._index[1]) != len(self.catalogue):
                self._index = ToolIndex(list(self), self.embeddings), list(self.catalogue)
            index, entries = self._index
        wanted = None if among is None or len(among) == len(entries) else set(among)
        positions = wanted and [position for position, entry in enumerate(entries) if entry in wanted]
        return [entries[position] for position in index.rank(query, limit, positions or None)]

    def _toolbox(self, user: User | None) -> Toolbox:
        return Toolbox(self.catalogue, self.own_tool, self.rank, user)

    async def _thread(self, name: str | None, user: User | None) -> Thread | None:
        if not name:
            return None
        thread = await self.store.run(self.store.threads.open, name, id_of(user))
        thread.check_open_to(id_of(user))
        return thread

    def _filtered(self, category: str | None, namespace: str | None) -> list[RegisteredTool]:
        return [
            entry
            for entry in self.catalogue
            if category in (None, entry.policy.category) and namespace in (None, entry.policy.namespace)
        ]


def _flattened(tools: Any) -> Iterator[Any]:
    if isinstance(tools, BaseTool | str | bytes | Mapping) or not isinstance(tools, Iterable):
        yield tools  # `register` says what is wrong with one that is no tool
    else:
        for one in tools:
            yield from _flattened(one)


def _deciders(user: User | None, approved: bool, ask: Callable[[Pending], Any] | None) -> list[Decider]:
    deciders = [Decider(user.id if user else "approved=True", Pending.approve)] if approved is True else []
    return [*deciders, Decider(user.id if user else "ask", ask, is_person=True)] if ask else deciders


def _call(id: str, name: str, args: dict[str, Any] | str | None, slot: Slot) -> Call:
    call = Call(id, name, {} if args is None else args, slot)
    if isinstance(args, str):
        try:
            call.args, call.repairs = parse_arguments(args)
        except ToolArgumentError as error:
            call.args, call.fault = {}, error
    return call
