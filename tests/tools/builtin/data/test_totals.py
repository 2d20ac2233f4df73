import random
from pathlib import Path

import pytest

from support.tables import call, query, read


def table(header, rows):
    return header + "\n" + rows.replace(" / ", "\n") + "\n"


@pytest.mark.parametrize(
    ("header", "rows", "kept"),
    [
        (
            "month,x",
            "Jan,10 / Feb,20 / Mar,30 / Q1,60 / Apr,10 / May,20 / Jun,40 / Q2,70 / Jul,5",
            [10, 20, 30, 10, 20, 40, 5],
        ),
        (
            "月份,x",
            "1月,1 / 2月,2 / 3月,3 / 一季度,6 / 4月,1 / 5月,1 / 6月,5 / 二季度,7 / 上半年,13",
            [1, 2, 3, 1, 1, 5],
        ),
        ("day,x", "2026-01-01,15 / 2026-02-01,22 / 2026-03-01,31 / Q1,68 / 2026-04-01,9", [15, 22, 31, 9]),
        ("area,yes,x", "A,310,120 / B,250,95 / C,90,61 / Ruritania,650,276", [120, 95, 61]),
        ("area,rate,x", "Ruritania,2.5,7384 / A,2.1,3121 / B,3.0,2507 / C,2.2,902 / D,1.9,853", [3121, 2507, 902, 853]),
        ("rank,area,x", "1,A,312 / 2,B,257 / 3,C,90 / All,Ruritania,659", [312, 257, 90]),
        ("name,x", "East,35 / Desk,10 / Lamp,25 / West,70 / Desk,30 / Lamp,40", [10, 25, 30, 40]),
        ("name,x", "East,30 / Desk,30 / West,70 / Mat,30 / Lamp,40 / Grand Total,100", [30, 30, 40]),
        (
            "name,x",
            "EU,423 / FR,135 / a,101 / b,34 / DE,288 / c,217 / d,71 / US,96 / NY,96 / e,55 / f,41",
            [101, 34, 217, 71, 55, 41],
        ),
        ("name,x", "a,101 / b,34 / First,135 / c,217 / d,71 / Second,288 / Both,423", [101, 34, 217, 71]),
        ("name,x", "North total,35 / a,10 / b,21 / c,4 / South total,9 / d,2 / e,7", [10, 21, 4, 2, 7]),
        ("项目,x", "华东,100 / 其中：上海,60 / 华南,50 / 其中：广州,30", [100, 50]),
        ("项目,x", "华东,100 / 其中：上海,60 / 南京,25 / 华南,12 / 华北,70 / 合计,182", [100, 12, 70]),
        ("项目,x", "合计,150 / 其中：华东,100 / 华南,50", [100, 50]),
        ("item,qty,x", "a,1,40 / b,2,65 / Subtotal,,105 / Tax,,21 / Total,,126", [40, 65, 21]),
        ("k,y,x", "GDP,13490,12942 / a,914,891 / b,4920,4759 / c,7656,7292 / Per head,957,917", [891, 4759, 7292, 917]),
        ("who,x", "A,11 / B,25 / C,3 / Total,39 / Max,25 / Count,3", [11, 25, 3]),
    ],
)
def test_totals_are_found_under_any_name(header, rows, kept):
    Path("t.csv").write_text(table(header, rows), "utf-8")
    result = call("query_data", sql="SELECT x FROM 't.csv'")
    assert ([x for (x,) in result.value["rows"]], list(result.cautions)) == (kept, [])


@pytest.mark.parametrize(
    "amounts",
    [
        [100, 200, 300],
        [10, 20, 30, 60],
        [1, 1, 2, 3, 5, 8, 13],
        [1, 2, 3] * 200,
        [7] * 500,
        [1, 1, 2] * 9,
        range(1, 400),
    ],
)
def test_numbers_that_merely_add_up_are_data(amounts):
    Path("t.csv").write_text("name,x,y\n" + "".join(f"r{n},{x},{x * 10}\n" for n, x in enumerate(amounts)))
    result = call("query_data", sql="SELECT sum(x) FROM 't.csv'")
    assert (result.value, list(result.cautions)) == ({"columns": ["sum(x)"], "rows": [[sum(amounts)]]}, [])


@pytest.mark.parametrize("seed", range(12))
def test_groups_of_any_size_and_name_are_counted_once(seed):
    rng = random.Random(seed)
    lines, amounts = [], []
    for group in range(rng.choice([3, 20, 1500])):
        own = [rng.randrange(100, 90000) for _ in range(rng.randint(1 + (group < 3), 6))]
        rows = [f"item {group}-{n},{amount}" for n, amount in enumerate(own)]
        lines += [f"group {group},{sum(own)}", *rows][:: 1 if seed % 2 else -1]
        amounts += own
    lines += [f"{rng.choice(['Total', 'Company'])},{sum(amounts)}"] * (seed % 3 > 0)
    Path("t.csv").write_text("name,x\n" + "\n".join(lines))
    assert query("SELECT count(*), sum(x) FROM 't.csv'")["rows"] == [[len(amounts), sum(amounts)]]


def test_a_total_can_be_asked_for_by_name():
    read(table("area,x", "A,3121 / B,2507 / C,902 / Ruritania,6530"))
    share = "SELECT (SELECT x FROM 't.csv' WHERE area = 'Ruritania'), sum(x) FROM 't.csv' WHERE area <> 'A'"
    assert query(share)["rows"] == [[6530, 3409]]


@pytest.mark.parametrize("rows", [3, 9000])
def test_a_total_that_the_rows_do_not_reach_gives_both_figures(rows):
    Path("t.csv").write_text("day,price,x\n" + "2026-01-05,2.5,10\n" * rows + f"Total,2.5,{rows * 10 + 70}\n")
    (caution,) = call("query_data", sql="SELECT sum(x), avg(price) FROM 't.csv'").cautions
    assert f"gives {rows * 10 + 70:,} for x, but the rows add up to {rows * 10:,}" in caution


def test_a_repeated_row_is_not_taken_for_a_total_to_make_the_file_add_up():
    Path("t.csv").write_text(table("id,x", "a,123.45 / b,123.45 / c,401.20 / d,371.25 / Total,895.90"))
    (caution,) = call("query_data", sql="SELECT sum(x) FROM 't.csv'").cautions
    assert "gives 895.90 for x, but the rows add up to 1,019.35" in caution


def test_a_column_of_rates_does_not_hide_a_series_of_totals():
    groups = [[(f"r{n}{m}", 10 + n + m * 3, 17 * n + m + 4) for m in (0, 2)] for n in range(1, 9)]
    lines = [row for n, (a, b) in enumerate(groups) for row in (a, b, (f"g{n}", a[1] + 1, a[2] + b[2]))]
    Path("t.csv").write_text("name,rate,x\n" + "".join(f"{name},{rate}%,{x}\n" for name, rate, x in lines))
    assert query("SELECT count(*) FROM 't.csv'")["rows"] == [[16]]


@pytest.mark.parametrize(
    "ranking",
    [
        "4 3 2 2 2 2 2 1 1 1 1 1 1 1 1",
        "1 1 1 1 1 1 1 2 2 2 3 4 5 6 27",
        "50 30 20 20 20 10 10 10 10 10 10 10 10 10 10",
        "41 34 19 17 16 12 11 11 11 10 10 9 8 8 8 8 7 7 6 4 3 3 3 2 1 1 1 1 1 1",
        "1 1 1 1 2 2 2 2 3 3 1 1 1 1 1 1 2 2 3 4 1 1 1 1 1 1 1 2 3 6",
    ],
)
def test_a_ranking_of_small_numbers_keeps_every_row(ranking):
    goals = [int(one) for one in ranking.split()]
    Path("t.csv").write_text("player,goals\n" + "".join(f"p{n},{one}\n" for n, one in enumerate(goals)))
    assert query("SELECT count(*), sum(goals) FROM 't.csv'")["rows"] == [[len(goals), sum(goals)]]


@pytest.mark.parametrize("seed", range(12))
def test_small_numbers_in_many_columns_are_data(seed):
    rng = random.Random(seed)
    choices = [range(1, 6), range(1, 21), range(-9, 10)][seed % 3]
    rows = [[f"p{n}", rng.choice(["N", "S", "E", "W", ""]), *rng.choices(choices, k=5)] for n in range(100)]
    rows.sort(key=lambda row: row[2] * (seed % 2))
    Path("t.csv").write_text("who,area,a,b,c,d,e\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    result = call("query_data", sql="SELECT count(a) FROM 't.csv'")
    assert (result.value["rows"], list(result.cautions)) == ([[100]], [])
