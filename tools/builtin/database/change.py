"""An INSERT, UPDATE or DELETE, and the read-only query that shows what it would do."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import sqlglot
from sqlalchemy import Connection
from sqlglot import exp
from sqlglot.errors import SqlglotError

from toolrig.tools.builtin.database.connection import Database, cells_of, table
from toolrig.tools.builtin.shared.approved import check_unchanged
from toolrig.tools.definition.context import CallContext
from toolrig.tools.definition.policy import Preview
from toolrig.tools.errors import ToolArgumentError

SHOWN_ROWS = 20
_CHANGES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)


class Change:
    """The preview never tries the statement and rolls it back: that would fire triggers and use up sequences."""

    def __init__(self, database: Database, sql: str, parameters: dict[str, Any]) -> None:
        self.database, self.sql, self.parameters = database, sql, parameters
        self.tree = self._parse()
        self.target = self.tree.this.find(exp.Table)
        self.verb = self.tree.key.capitalize()
        self.assignments = self.tree.expressions if self.verb == "Update" else []

    def preview(self) -> Preview:
        with self.database.transaction() as connection:
            self.database.run(connection, f"EXPLAIN {self.sql}", self.parameters, "EXPLAIN").close()
            count, fingerprint, shown = self._affected(connection)
            cascades = sorted(set(self._cascades(connection))) if count and self.verb != "Insert" else []
        lines = [f"{self.verb} {count:,} row{'s' * (count != 1)} in {self.target.name}", self.sql.strip()]
        lines += [f"with {_json(self.parameters)}"] if self.parameters else []
        lines += shown + ([f"… and {count - len(shown):,} more"] if 0 < len(shown) < count else []) + cascades
        literal = count and not shown  # listed values depend on nothing that could change
        return Preview("\n".join(lines), binds="" if literal else fingerprint)

    def apply(self, max_rows: int, call: CallContext) -> dict[str, Any]:
        with self.database.transaction(write=True) as connection:
            expected, fingerprint, _ = self._affected(connection)
            check_unchanged(call, fingerprint)
            with self.database.run(connection, self.sql, self.parameters, self.verb) as result:
                count, returned = result.rowcount, table(result, max_rows) if result.returns_rows else {}
            if self.database.dialect == "sqlite":  # its driver does not count a statement that starts with WITH
                count = connection.exec_driver_sql("SELECT changes()").scalar_one()
            if count > expected:
                raise ToolArgumentError(f"The statement changed {count} rows, not {expected}, so it was rolled back.")
        return {"rows_changed": count, **returned}

    def _parse(self) -> Any:
        self.database.tokens(self.sql)
        try:
            tree = sqlglot.parse(self.sql, self.database.dialect)[0]
        except (SqlglotError, RecursionError) as error:
            raise ToolArgumentError(f"The statement cannot be read: {str(error).splitlines()[0]}") from None
        if not isinstance(tree, exp.Insert | exp.Update | exp.Delete) or len(list(tree.find_all(*_CHANGES))) > 1:
            raise ToolArgumentError("Only a single INSERT, UPDATE or DELETE can be previewed and run.")
        conflict = tree.args.get("conflict")
        if str(tree.args.get("alternative")).upper() == "REPLACE" or (conflict and conflict.expressions):
            raise ToolArgumentError("An upsert's rows cannot be previewed.", hint="Use an UPDATE, then an INSERT.")
        # sqlglot would write each `:name` in the driver's own style.
        return tree.transform(lambda node: exp.var(f":{node.name}") if isinstance(node, exp.Placeholder) else node)

    def _affected(self, connection: Connection) -> tuple[int, str, list[str]]:
        """How many rows, a fingerprint of what they hold now, and the first few."""
        source = self.tree.expression
        if self.verb == "Insert" and not isinstance(source, exp.Query):
            return len(source.expressions) if source else 1, "", []  # the statement itself lists the rows
        count, fingerprint, shown = 0, 0, []
        with self.database.run(connection, self._select(), self.parameters) as result:
            names = list(result.keys())
            width = len(names) - len(self.assignments)
            for count, (row, held) in enumerate(_rows(result, width), 1):
                # Added, so that order does not count. New values are left out, since now() differs each time.
                if self.verb != "Insert":
                    fingerprint += int.from_bytes(hashlib.sha256(held).digest())
                if count <= SHOWN_ROWS:
                    cells = [_json(cell) for cell in cells_of(row)]
                    old = ", ".join(f"{name}={_short(cell)}" for name, cell in zip(names[:width], cells, strict=False))
                    new = ", ".join(
                        f"{self._sql(a.this)}={c}" for a, c in zip(self.assignments, cells[width:], strict=True)
                    )
                    shown.append(f"  {old}  →  {new}" if new else f"  {old}")
        return count, f"{self.target.name} {count} {fingerprint:x}", shown

    def _select(self) -> str:
        args = self.tree.args
        prefix, where = self._sql(args.get("with_")), self._sql(args.get("where"))
        if self.verb == "Insert":
            return f"{prefix} SELECT * FROM ({self._sql(self.tree.expression)}) AS new_rows"
        using = ", ".join(map(self._sql, args.get("using") or ()))
        joined = self._sql(args.get("from_")) or (using and f"FROM {using}")
        columns = ["*"]
        for assignment in self.assignments:
            value = self._sql(assignment.expression)
            if isinstance(assignment.this, exp.Tuple) or value.upper() == "DEFAULT" or "nextval" in value.lower():
                value = self._sql(exp.Literal.string(value))  # no query can work these out, so they are quoted
            columns.append(f"(SELECT {value} {joined} {where} LIMIT 1)" if joined else value)
        where = f"WHERE EXISTS (SELECT 1 {joined} {where})" if joined else where
        rest = f"{self._sql(args.get('order'))} {self._sql(args.get('limit'))}"
        return f"{prefix} SELECT {', '.join(columns)} FROM {self._sql(self.tree.this)} {where} {rest}"

    def _cascades(self, connection: Connection) -> Iterator[str]:
        event = self.verb.upper()
        assigned = {column.name.lower() for item in self.assignments for column in item.this.find_all(exp.Column)}
        links = self.database.run(connection, self.database.foreign_keys, {"name": self.target.name})
        for name, column, on_update, on_delete in links:
            action = on_delete if event == "DELETE" else on_update
            if (event == "DELETE" or column.lower() in assigned) and action.startswith(("CASCADE", "SET")):
                yield f"Rows of {name} that refer to these are affected too (ON {event} {action})."

    def _sql(self, node: Any) -> str:
        return node.sql(self.database.dialect, comments=False).strip() if node else ""


def _rows(result: Any, width: int) -> Iterator[tuple[Any, bytes]]:
    """Each row, and its first columns as bytes. A fetch is a round trip, so small rows come many at a time."""
    wanted, largest = 16, 1
    while rows := result.fetchmany(wanted):
        held = [repr(row[:width]).encode() for row in rows]
        largest = max(largest, *map(len, held))
        wanted = max(16, min(2 * wanted, 1000, 1_000_000 // largest))
        yield from zip(rows, held, strict=True)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _short(text: str) -> str:
    return text if len(text) <= 200 else f"<{len(text):,} characters>"  # cut short, a secret would not be recognised
