"""A database's tables, in few words."""

import warnings
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from sqlalchemy import Connection, Inspector, inspect
from sqlalchemy.engine import ObjectKind
from sqlalchemy.exc import SAWarning
from sqlalchemy.types import NullType

from toolrig.tools.builtin.database.connection import Database
from toolrig.tools.errors import ToolNotFoundError

MAX_DESCRIBED = 100

Table = tuple[str | None, str]

warnings.filterwarnings("ignore", "Did not recognize type", SAWarning)  # such a column is listed without its type


def describe(database: Database, wanted: list[str]) -> str:
    with database.transaction() as connection:
        inspector = inspect(connection)
        known = {
            _qualified(connection, schema, name): (schema, name)
            for schema in _schemas(inspector)
            for name in _names(inspector, schema)
        }
        by_plain_name = {_plain(name): name for name in known}
        chosen = []
        for name in wanted:
            plain = _plain(name).removeprefix(f"{inspector.default_schema_name or 'main'}.")
            if name not in known and plain not in by_plain_name:
                near = get_close_matches(name, known, 10, 0.4) or list(known)[:10]
                raise ToolNotFoundError(f"There is no table {name}.", hint=f"Tables include: {', '.join(near)}.")
            chosen.append(name if name in known else by_plain_name[plain])
        if not wanted and len(known) > MAX_DESCRIBED:
            return f"{len(known)} tables and views. Name some in `tables` for their columns.\n{', '.join(known)}"
        tables = [known[name] for name in chosen or known]
        described = dict(_described(connection, inspector, tables))
    return "\n".join(described[table] for table in tables) or "The database has no tables."


def _schemas(inspector: Inspector) -> list[str | None]:
    """The default schema, as None, and the user's others."""
    skipped = {"information_schema", inspector.default_schema_name or "main"}
    return [None, *(name for name in inspector.get_schema_names() if name not in skipped)]


def _names(inspector: Inspector, schema: str | None) -> list[str]:
    names = inspector.get_table_names(schema) + inspector.get_view_names(schema)
    return sorted(names + (inspector.get_materialized_view_names(schema) if inspector.dialect.name != "sqlite" else []))


def _described(connection: Connection, inspector: Inspector, tables: list[Table]) -> Iterator[tuple[Table, str]]:
    """Four queries for each schema, however many tables it has."""
    for schema in {schema for schema, _ in tables}:
        names = [name for its_schema, name in tables if its_schema == schema]
        these: dict[str, Any] = {"schema": schema, "filter_names": names, "kind": ObjectKind.ANY}
        columns, keys = inspector.get_multi_columns(**these), inspector.get_multi_pk_constraint(**these)
        links = inspector.get_multi_foreign_keys(**these)
        comments = inspector.get_multi_table_comment(**these) if connection.dialect.supports_comments else {}
        for table in ((schema, name) for name in names):
            comment = comments[table]["text"] if table in comments else None
            title = _qualified(connection, *table) + (f" -- {comment}" if comment else "")
            key = keys[table]["constrained_columns"] if table in keys else []
            yield table, "\n  ".join([title, *_lines(connection, columns.get(table, []), key, links.get(table, []))])


def _lines(connection: Connection, columns: list[Any], key: list[str], links: list[Any]) -> Iterator[str]:
    quote = connection.dialect.identifier_preparer.quote
    for column in columns:
        kind = column["type"]
        words = [quote(column["name"]), "" if isinstance(kind, NullType) else kind.compile(connection.dialect)]
        words += [str(getattr(kind, "enums", "")), "" if column["nullable"] else "NOT NULL"]
        words += [f"DEFAULT {column['default']}" if column.get("default") else ""]
        yield " ".join(filter(None, [*words, column.get("comment") and f"-- {column['comment']}"]))
    if key:
        yield f"PRIMARY KEY ({', '.join(map(quote, key))})"
    for link in links:
        own, theirs = (", ".join(map(quote, side)) for side in (link["constrained_columns"], link["referred_columns"]))
        yield f"({own}) REFERENCES {_qualified(connection, link['referred_schema'], link['referred_table'])}({theirs})"


def _qualified(connection: Connection, schema: str | None, name: str) -> str:
    return ".".join(connection.dialect.identifier_preparer.quote(part) for part in (schema, name) if part)


def _plain(name: str) -> str:
    return name.replace('"', "").casefold()
