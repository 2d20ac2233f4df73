"""How a column's text becomes values. Python looks at examples, and writes SQL that converts and checks every cell."""

import re
from dataclasses import dataclass

CELL = "\0"  # stands for the cell in a reading's SQL
_PADDING = " \t\r\n\u00a0\u3000\u200b\ufeff"
# Exports write ids as ="007" or `007, to keep them from a spreadsheet's number parser.
_WRAPPED = r"""^(?:="([^"]*)"|[`']([0-9]+))$"""
NULL_IN_TEXT = ["", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "<NA>", "\\N"]
# "NA" is also Namibia and "None" an answer, so these mean no value only among numbers or dates.
NULL_WORDS = frozenset(
    """
    n/a #n/a null nan <na> \\n na n.a. n.a n.d. n/d n.c. nd nc k.a. k.a n.v. none nil nat (null) (blank) (empty) (leer)
    (vide) (空白) missing unknown undefined tbd - -- --- – — —— － / \\ . .. ... … ? $- -€ 无 暂无 空 缺失 未知
    不详 无数据 不适用 #div/0! #value! #ref! #name? #num! #null! #nv #wert! #valeur! 0000-00-00 0000-00-0000:00:00
    """.split()  # noqa: SIM905
) | {""}


@dataclass(frozen=True)
class Reading:
    """One way to read a column.

    Attributes:
        sql: Converts a cell. It gives NULL for any cell unlike the examples, and never rounds.
        note: What the reader of a result should know.
        doubt: Why the column cannot be used until one of the `choices` is given as its format.
        provisional: Other cells could change the reading without failing it, so it needs the whole column.
        currencies: Those that its cells are written with.
    """

    type: str
    sql: str
    note: str = ""
    doubt: str = ""
    choices: tuple[str, ...] = ()
    provisional: bool = False
    currencies: tuple[str, ...] = ()

    @property
    def scale(self) -> int | None:
        """The decimals that count, if the column holds numbers."""
        found = re.fullmatch(r"DECIMAL\([0-9]+,([0-9]+)\)|BIGINT|DOUBLE", self.type)
        return None if self.doubt or not found else int(found[1] or 4 * (self.type == "DOUBLE"))

    def of(self, cell: str) -> str:
        return self.sql.replace(CELL, cell)


@dataclass(frozen=True)
class Locale:
    """What the rest of the file says about a column that does not speak for itself."""

    decimal_mark: str = ""
    continental: bool = False


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def replaced(sql: str, replacements: dict[str, str]) -> str:
    for old in sorted(replacements, key=len, reverse=True):
        sql = f"replace({sql}, {literal(old)}, {literal(replacements[old])})"
    return sql


def clean(cell: str) -> str:
    cell = cell.strip(_PADDING)
    return re.sub(_WRAPPED, r"\1\2", cell) if cell.startswith(("=", "`", "'")) else cell


def clean_sql(cell: str) -> str:
    return f"regexp_replace(trim({cell}, {literal(_PADDING)}), {literal(_WRAPPED)}, '\\1\\2')"


def is_null(cell: str) -> bool:
    return cell.lower().replace(" ", "") in NULL_WORDS


def is_null_sql(cell: str) -> str:
    return f"replace(lower({clean_sql(cell)}), ' ', '') IN ({', '.join(map(literal, sorted(NULL_WORDS)))})"
