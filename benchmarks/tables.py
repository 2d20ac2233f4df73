"""Times the first query on a CSV file against bare DuckDB (clean files of 4 and 20 columns) and pandas (a messy one).

python benchmarks/tables.py [--rows 1000000] [--repeats 7]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import pandas as pd

from toolrig import Registry, toolkits

CLEAN = "SELECT region, sum(amount) FROM '{}' GROUP BY 1 ORDER BY 1"
MESSY = "SELECT Gebiet, sum(Umsatz) FROM '{}' GROUP BY 1 ORDER BY 1"
LATER = "SELECT month(date), max(sku), sum(amount) FROM '{}' GROUP BY 1"
OTHERS = (
    "{} % 1000",
    "({} % 100000 / 100)::DECIMAL(18, 2)",
    "'item' || {} % 500",
    "current_date - ({} % 365)::INT",
)


def write_files(clean: Path, wide: Path, messy: Path, rows: int) -> None:
    """The same sales: plain, with 16 more columns, and as a German Excel export with a title and a total."""
    sales = duckdb.sql(f"""
        SELECT DATE '2026-01-01' + (hash(i) % 365)::INT AS date, lpad((i % 9999)::VARCHAR, 4, '0') AS sku,
            ['Nord', 'Süd', 'Köln'][1 + i % 3] AS region, (hash(-i) % 2000000 / 100)::DECIMAL(18, 2) AS amount, i
        FROM range({rows}) t(i)""")
    sales.select("* EXCLUDE (i)").write_csv(str(clean))
    more = ", ".join(f"{OTHERS[n % 4].format(f'hash(i, {n})')} AS x{n}" for n in range(16))
    sales.select(f"* EXCLUDE (i), {more}").write_csv(str(wide))
    german = "translate(format('{:,.2f}', amount::DOUBLE), ',.', '.,')"
    lines = sales.select(f"concat_ws(';', strftime(date, '%d.%m.%Y'), sku, region, {german})")
    with messy.open("w", encoding="cp1252", newline="\r\n") as file:
        file.write("Umsätze 2026;;;\n;;;\nDatum;Artikel;Gebiet;Umsatz\n")
        file.writelines(f"{line}\n" for (line,) in lines.fetchall())
        file.write(f"Summe;;;{sales.sum('amount').select(german.replace('amount', '#1')).fetchall()[0][0]}\n")


def ask(registry: Registry, sql: str) -> list[float]:
    result = registry.call("query_data", {"sql": sql})
    assert result.ok, result.text
    return [float(row[-1]) for row in result.value["rows"]]


def with_duckdb(path: Path) -> list[float]:
    return [total for _, total in duckdb.connect().sql(CLEAN.format(path)).fetchall()]


def with_pandas(path: Path, rows: int) -> list[float]:
    options = {"sep": ";", "encoding": "cp1252", "skiprows": 2, "nrows": rows, "thousands": ".", "decimal": ","}
    frame = pd.read_csv(path, dtype={"Artikel": str, "Datum": str}, **options)
    frame["Datum"] = pd.to_datetime(frame["Datum"], format="%d.%m.%Y")
    return list(frame.groupby("Gebiet")["Umsatz"].sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        clean, wide, messy = (Path(folder, f"{name}.csv") for name in ("clean", "wide", "messy"))
        write_files(clean, wide, messy, args.rows)
        registry = Registry(toolkits.data(folder))
        expected = ask(registry, CLEAN.format(clean))
        runs: dict[str, Callable[[], list[float]]] = {
            "clean, DuckDB": lambda: with_duckdb(clean),
            "clean, first query": lambda: ask(registry, CLEAN.format(clean)),
            "clean, later query": lambda: ask(registry, LATER.format(clean)),
            "wide, DuckDB": lambda: with_duckdb(wide),
            "wide, first query": lambda: ask(registry, CLEAN.format(wide)),
            "messy, pandas": lambda: with_pandas(messy, args.rows),
            "messy, first query": lambda: ask(registry, MESSY.format(messy)),
        }
        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(args.repeats):  # in turn, so that a busy moment slows every side
            for path in (clean, wide, messy):
                path.touch()  # so that it is loaded again
            for name, run in runs.items():
                start = time.perf_counter()
                totals = run()
                times[name].append(time.perf_counter() - start)
                assert abs(sum(totals) / sum(expected) - 1) < 1e-9, name
    print(f"{args.rows:,} rows, median of {args.repeats}")
    for name, seconds in times.items():
        peer = next(each for each in times if each.startswith(name[:4]))
        ratio = statistics.median(ours / theirs for ours, theirs in zip(seconds, times[peer], strict=True))
        print(f"{name:20} {statistics.median(seconds):7.3f} s {ratio:6.2f}x")


if __name__ == "__main__":
    main()
