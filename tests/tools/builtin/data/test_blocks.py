"""Where a table begins and ends, and sheets that hold several."""

from datetime import date
from decimal import Decimal as D
from pathlib import Path

import pytest

from support.tables import call, query, read, workbook

PREAMBLES = {
    "notices": [f"{n}.本账单仅供参考，请以实际交易为准；" for n in range(400)],
    "prose": ["This statement is for you, and for nobody else, at any time."] * 30,
    "details": ["Owner,Ann", "Number,1234", "Opened,2020-01-05", "Balance,55.10", *["Branch,Main"] * 20, ""],
    "bank": ["Bank,Mine", "Period,January", "Balance,1000.00,EUR", "", "Order,newest first", ""],
    "captions": ["账号：,1234", "姓名：,甲", "收入：3笔,20.00元", "-" * 30],
    "summary": ["Description,,Summary", "Opening balance,,100.00", "Closing balance,,90.00", ""],
}
FOOTERS = {
    "none": [],
    "disclaimer": [
        "",
        *["Past results are no guide to those of the future and", '"nothing here, or there, is advice."'] * 60,
    ],
    "page": ["Page 1 of 1"],
    "wallet": ["-" * 30, "共5笔记录", "已收入:1笔,20.00元", "导出时间:[2026-03-01 10:00:00]    用户:甲"],
    "summary": ["", "Summary", "Money in,,,70.00", "Money out,,,10.00"],
    "notes": ["1) Provisional.", "* Includes tax"],
}


@pytest.mark.parametrize("size", [1, 4, 3000])
@pytest.mark.parametrize(("above", "below"), list(zip(PREAMBLES, FOOTERS, strict=True)))
def test_any_preamble_and_footer_leave_any_number_of_rows(above, below, size):
    rows = [f"2026-03-{n % 28 + 1:02},shop {n},card,{n}.50" for n in range(size)]
    Path("t.csv").write_text("\n".join([*PREAMBLES[above], "day,who,way,x", *rows, *FOOTERS[below]]), "utf-8")
    result = call("query_data", sql="SELECT count(*), sum(x), min(day) FROM 't.csv'")
    assert len(result.cautions) == (above == "summary")  # which is a table of its own
    assert result.value["rows"] == [[size, sum(range(size)) + D("0.5") * size, date(2026, 3, 1)]]


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1,Shop,4.20,weekly\n2,Work,9.00\n", [f"column{n}" for n in (1, 2, 3, 4)], 2),
        ("Account,12\n\n2026-01-05,Shop,4.20\n2026-01-06,Work,9.00\n", ["column1", "column2", "column3"], 2),
        ("Mood,,Low,High\nArea,Age,,\nN,Young,12,37\nS,Old,9,41\n", ["Area", "Age", "Low", "High"], 2),
        ("Area,Age,,\n,,Low,High\nN,Young,12,37\nS,Old,9,41\n", ["Area", "Age", "Low", "High"], 2),
        (
            ",Units,,Sales,\narea,2025,2026,2025,2026\nN,1,2,3,4\n",
            ["area", "Units_2025", "Units_2026", "Sales_2025", "Sales_2026"],
            1,
        ),
        ("day,weight,cost\n,kg,EUR\n2026-01-05,1,2\n2026-01-06,3,5\n", ["day", "weight", "cost"], 2),
        ("姓名,分数,年龄\nname,score,age\nAnn,1,30\nBo,3,41\n", ["姓名", "分数", "年龄"], 2),
        ("name,born,died\nAnn,1951,2020\nBo,1960,2001\n\nCy,1970,2024\n", ["name", "born", "died"], 3),
        ("name,role,age\nAna,cook,31\nBo,baker,45\nChecked\n,by the office\n,,twice!\n", ["name", "role", "age"], 2),
        ("No.,12\n\nname,city,job\nAnn,Rome,cook\nBo,Oslo,nurse\nCy,Bern,judge\n", ["name", "city", "job"], 3),
        ("item,size,x\nFruit,,\npear,S,1\nfig,M,5\nNuts,,\npecan,S,2\n", ["item", "size", "x"], 3),
        ("name,remark,x\nAnn,Good: very,4\nBo,,5\nCy,This is a long remark.,\n", ["name", "remark", "x"], 3),
        ("name,x\nThe Old Mill Bakery,4\nBo,5\nA New Corner Shop,\n", ["name", "x"], 3),
        ("day,x\n2026-01-05,1\n2026-01-06,5\n\nOrders,2\nPrepared by,Ann\n", ["day", "x"], 2),
        ("rep,x\nAnn,10\nBo,25\nCy,7\n\nSummary,\nHighest sale,25\nNumber of reps,3\n", ["rep", "x"], 3),
        ("area,a,,b,c\nN,1,,2,3\nS,4,,5,7\n", ["area", "a", "b", "c"], 2),
        ("day,x,,kind,left\n2026-01-05,1,,a,2\n2026-01-06,4,,b,7\nTotal,5,,,\n", ["day", "x", "kind", "left"], 2),
    ],
)
def test_a_table_is_told_from_what_surrounds_it(text, columns, rows):
    table = read(text)
    assert (table["columns"], len(table["rows"])) == (columns, rows)


@pytest.mark.parametrize("size", [2, 2000])
def test_a_line_that_continues_a_row_joins_it(size):
    table = read("day,what,out,in\n" + "2026-04-13,CARD,5.10,\n,Corner bakery 12/04/26\n" * size)
    assert table["rows"] == [[date(2026, 4, 13), "CARD Corner bakery 12/04/26", D("5.1"), None]] * size


@pytest.mark.parametrize("size", [1, 4000])
def test_a_carriage_return_may_be_in_a_cell(size):
    rows = read(
        "item,x,note\r\n" + "a,1,b\r\n" * size + 'c,5,"d\re"\r\n' + "a,1,b\r\n" * size + "Source: town hall\r\n"
    )["rows"]
    assert (len(rows), rows[size]) == (size * 2 + 1, ["c", 5, "d\re"])


@pytest.mark.parametrize("size", [2, 6000])
@pytest.mark.parametrize("second", ["product,x", "Budget\nregion,x"])
def test_tables_below_each_other_are_kept_apart(second, size):
    first, other = ("".join(f"r{n},{amount}\n" for n in range(size)) for amount in (10, 7))
    Path("t.csv").write_text(f"Actual\nregion,x\n{first}\n{second}\n{other}")
    assert query("SELECT sum(x) FROM 't.csv'")["rows"] == [[10 * size]]
    name = call("describe_data", path="t.csv").value["other_tables"][0]["table"]
    assert (
        query(f"SELECT sum(x) FROM '{name}'")["rows"] == query("SELECT sum(x) FROM 't.csv#2'")["rows"] == [[7 * size]]
    )


def test_each_table_of_a_grid_can_be_named_and_so_can_a_range():
    def pair(left, right, base):
        header = ["name", "score", "", "name", "score"]
        return [[left, "", "", right], header, ["Ana", base, "", "Ana", base * 10], ["Bo", 2, "", "Bo", 4]]

    workbook("t.xlsx", {"My marks": [*pair("Art", "Maths", 1), [], *pair("Music", "Sport", 5)]})
    parts = {"": 3, "#My marks!Maths": 14, "#Music": 7, "#My marks!D7:E9": 54, "#$A$2:$B$3": 1, "#My marks#D:E": 14}
    assert {part: query(f"SELECT sum(score) FROM 't.xlsx{part}'")["rows"][0][0] for part in parts} == parts
    assert len(call("describe_data", path="t.xlsx").value["other_tables"]) == 3


def test_an_error_names_the_table_beside():
    workbook(
        "t.xlsx",
        {"S": [["area", "x", "", "item", "y"], ["N", 1, "", "a", 1], ["S", 4, "", "b", 2], ["", "", "", "c", 4]]},
    )
    assert "'t.xlsx#S!D1:E4' (item, y)" in call("query_data", sql="SELECT sum(y) FROM 't.xlsx'").error.message
    assert query("SELECT sum(y) FROM 't.xlsx#S!D1:E4'")["rows"] == [[7]]


def test_captioned_tables_side_by_side_are_no_preamble_to_one_below():
    pair = "Stock,,,Count,\nsku,x,,sku,n\na,1,,a,2\nb,3,,b,4\nc,5,,c,9\n"
    Path("t.csv").write_text(pair + "\nTransit\nsku,x,y\na,50,7\nb,20,8\n")
    titles = {"Stock": 4 + 5, "Count": 15, "Transit": 70}
    assert {each: query(f"SELECT sum(#2) FROM 't.csv#{each}'")["rows"][0][0] for each in titles} == titles


@pytest.mark.parametrize("size", [1, 1500])
def test_a_heading_over_a_group_of_rows_becomes_their_first_column(size):
    rows = ",2026-01-05,1,10.50\n,2026-01-06,2,3.25\n" * size
    groups = (f"{name},,,\n{rows}Total for {name},,,{13.75 * size}\n" for name in ("Mill", "Total Energies"))
    Path("t.csv").write_text(",day,n,x\n" + "".join(groups))
    sums = query("SELECT column1, sum(x) FROM 't.csv' GROUP BY 1 ORDER BY 1")["rows"]
    assert sums == [["Mill", D("13.75") * size], ["Total Energies", D("13.75") * size]]


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("name,x\nAnn,88\nBo,79\nCy,93\nAverage,86.7\n", [88, 79, 93]),
        ("学号,姓名,x\n1,甲,88\n2,乙,79\n3,丙,93\n4,丁,81\n,平均分,85.25\n,最高分,93\n", [88, 79, 93, 81]),
        ("who,x\nAnn,10\nBo,25\n\nIsland Records,41\nMax,4\n", [10, 25, 41, 4]),
        ("who,area,phone,x\nAnn,N,a,10\nBo,S,b,25\nCy,N,c,33\nThe Long Company Name Ltd.,,,7\n", [10, 25, 33, 7]),
        ("who,area,x\nAnn,N,10\nBo,S,25\nCy,N,33\n\nPrepared by,Di,\n", [10, 25, 33]),
        ("who,x\nAnn,10\nBo,25\n(1) In thousands,\n", [10, 25]),
        ("who,x\nAnn,10\nBo,25\n2 records\n", [10, 25]),
        ("ad,state,x\na,on,20\nb,on,39\nc,off,2\nTotal: Ads,--,61\nTotal: Search,--,59\n", [20, 39, 2]),
        ("编制单位：某公司,2026年1月31日,单位：元\n资产,y,x\n流动资产：,,\n现金,1,52\n存货,5,11\n", [52, 11]),
    ],
)
def test_a_row_needs_two_signs_to_be_left_out(text, amounts):
    read(text)
    assert [x for (x,) in query("SELECT x FROM 't.csv'")["rows"]] == amounts
