"""LangGraph's PostgreSQL saver, on the store's pool."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from psycopg import Cursor
from psycopg.rows import DictRow, dict_row

from toolrig.graph.checkpoint.base import OnEngine
from toolrig.graph.checkpoint.recall import Recalling
from toolrig.tools.environment import extra
from toolrig.tools.store.engines.postgres import Postgres, setting_up
from toolrig.tools.util.internals import OwnCursor

with extra("postgres"):
    from langgraph.checkpoint.postgres import PostgresSaver


class PostgresCheckpointer(Recalling, OnEngine, OwnCursor, PostgresSaver):
    """The stock saver lets one query run at a time. This one gives each a connection of its own."""

    # Versions are compared as text, and a server's stock saver may write to the same thread.
    get_next_version = PostgresSaver.get_next_version

    def __init__(self, engine: Postgres) -> None:
        BaseCheckpointSaver.__init__(self)
        self.engine = self._postgres = engine
        self._ready = False

    @contextlib.contextmanager
    def open_cursor(self, pipeline: bool) -> Generator[Cursor[DictRow], None, None]:
        with self._postgres.connection() as connection:
            if not self._ready:
                with setting_up(connection):
                    PostgresSaver(connection).setup()  # type: ignore[arg-type]
                self._ready = True
            batch = connection.pipeline() if pipeline else contextlib.nullcontext()
            with batch, connection.cursor(binary=True, row_factory=dict_row) as cursor:
                yield cursor

    def list(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        return iter([*super().list(*args, **kwargs)])  # a half-read cursor would keep its connection
