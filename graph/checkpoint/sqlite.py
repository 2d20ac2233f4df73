"""LangGraph's SQLite saver, on the store's connection."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, NamedTuple

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from toolrig.graph.checkpoint.base import OnEngine
from toolrig.graph.checkpoint.recall import Recalling
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.pipeline.scope.trail import Trail
from toolrig.tools.store.engines.base import Row, Statement
from toolrig.tools.store.engines.sqlite import Sqlite
from toolrig.tools.util.internals import is_inside_node

_KEY = "__toolrig_unsaved"


class _Draft(SqliteSaver):
    """The stock saver, and its cursor, with their statements noted down in place of being run."""

    def __init__(self, serde: Any) -> None:
        self.serde = serde
        self.statements: list[Statement] = []

    def cursor(self, transaction: bool = True) -> Any:
        return contextlib.nullcontext(self)

    def execute(self, sql: str, row: Row) -> None:
        self.statements.append((sql, [row]))

    def executemany(self, sql: str, rows: Sequence[Row]) -> None:
        self.statements.append((sql, rows))

    def take(self) -> list[Statement]:
        statements, self.statements = self.statements, []
        return statements


class _Unsaved(NamedTuple):
    draft: _Draft
    trail: Trail


class SqliteCheckpointer(Recalling, OnEngine, SqliteSaver):
    def __init__(self, engine: Sqlite) -> None:
        BaseCheckpointSaver.__init__(self)
        self.engine = self._sqlite = engine
        self.conn: Any = None

    @contextlib.contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        def begin(connection: sqlite3.Connection) -> None:
            if connection is not self.conn:
                SqliteSaver(connection).setup()
                self.conn = connection
            # Whatever can find the database busy happens here, where it can be tried again.
            connection.execute("BEGIN IMMEDIATE" if transaction else "PRAGMA schema_version").fetchall()

        with (
            self._sqlite.connection(begin) as (connection, _),
            connection,
            contextlib.closing(connection.cursor()) as cursor,
        ):
            yield cursor

    def list(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return iter([*super().list(*args, **kwargs)])  # a half-read cursor would keep the connection's lock

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        unsaved = _unsaved_in(config)
        if unsaved and task_path and not any(channel in WRITES_IDX_MAP for channel, _ in writes):
            unsaved.draft.put_writes(config, writes, task_id, task_path)  # a node has ended, so a checkpoint follows
        else:
            await super().aput_writes(config, writes, task_id, task_path)

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        if not (unsaved := _unsaved_in(config)):
            return super().put(config, checkpoint, metadata, new_versions)
        saved = unsaved.draft.put(config, checkpoint, metadata, new_versions)
        if metadata.get("source") != "input":  # after which another follows, before any node runs
            self.engine.write(*unsaved.draft.take(), unsaved.trail.take())
        return saved


@contextlib.asynccontextmanager
async def whole_steps(saver: Any, scope: Scope, config: Any) -> AsyncIterator[Any]:
    """The config under which a node's writes, its audit lines and its checkpoint are one transaction, if they can be.

    It is for a graph that runs one node at a time.
    """
    known, engine = config["configurable"], scope.store.engine
    if not (isinstance(saver, SqliteCheckpointer) and saver.engine is engine) or is_inside_node(known):
        yield config
        return
    draft = _Draft(saver.serde)
    scope.trail.carriers += 1
    try:
        yield {**config, "configurable": {**known, _KEY: _Unsaved(draft, scope.trail)}}
    finally:
        scope.trail.carriers -= 1
        if draft.statements:  # the run was stopped between a node and its checkpoint
            await engine.run(engine.write, *draft.take())


def _unsaved_in(config: Any) -> _Unsaved | None:
    """A graph that a tool runs inherits the key, and saves in the usual way."""
    known = config["configurable"]
    unsaved = known.get(_KEY)
    return unsaved if isinstance(unsaved, _Unsaved) and not is_inside_node(known) else None
