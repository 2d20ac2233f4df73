import random
import re
import tomllib
from datetime import date, timedelta
from pathlib import Path

import pytest
import xlsxwriter

from support.tables import call
from toolrig import Agent, toolkits
from toolrig.testing import ScriptedModel, call as scripted
from toolrig.tools.builtin.data import wording


def days(first, last, step=1):
    return [first + timedelta(n) for n in range(0, (last - first).days + 1, step)]


def dated(dates):
    return "day,amount\n" + "".join(f"{day},{100 + n}\n" for n, day in enumerate(dates))


FILES = {
    "twice.csv": "id,day,amount\n1,2026-01-05,110\n2,2026-01-06,250\n2,2026-01-06,250\n3,2026-02-06,75\n",
    "m/1.csv": "day,sales\n2026-01-05,110\n",
    "m/2.csv": "day,net sales\n2026-02-05,250\n",
    "both/1.csv": "day,sales\n2026-01-30,$15\n2026-01-31,$110\n",
    "both/2.csv": "day,sales\n2026-01-31,$110\n2026-02-05,$250\n",
    "abroad/us.csv": "item,sales\na,$110\n",
    "abroad/de.csv": "item,sales\nb,€250\n",
    "money.csv": "country,qty,amount,cur\nUS,1,110,USD\nJP,2,15000,JPY\nUS,4,25,USD\n",
    "signs.csv": "item,amount\na,$110\nb,€250\nc,$25\n",
    "orders.csv": "customer,amount\nC1,110\nC2,250\nC3,475\nC3,5\n",
    "customers.csv": "customer,segment,target\nC1,A,9\nC1,B,9\nC3,A,70\nC4,A,1\n",
    "wide.csv": "门店,1月,2月\n上海,10,25\n天津,-,30\n",
    "lines.csv": "order,status,price\n#1,paid,10\n#1,,25\n#2,refunded,4\n",
    "groups.csv": "region,item,amount\nN,a,10\n,b,25\nS,a,4\n,b,7\n",
    "times.csv": "at,amount\n2026-01-31 10:00,100\n2026-01-15 10:00,10\n",
    "labels.csv": "city,amount\nNew York,10\nnew york,25\nNew  York,4\nOslo,1\nNew York,8\n",
    "wide letters.csv": "city,amount\nOslo,1\nＯｓｌｏ,5\n",
    "shifted.csv": "item,amount,way,\n" + "tea,10.00,out,\npot,25.00,out,\n" + "charger,66W,1299.00,out,\n",
    "stale.csv": "region,amount\nN,110\nS,250\nW,75\nTotal,485\n",
    "two.csv": "region,amount\nN,1\nS,5\n\nproduct,units\nA,2\nB,7\n",
    "maybe.csv": "area,votes\nA,130\nB,90\nC,50\nWhole,270\n",
    "cut.csv": dated(days(date(2026, 1, 20), date(2026, 4, 5))),
    "hole.csv": dated(days(date(2026, 1, 1), date(2026, 2, 8)) + days(date(2026, 2, 22), date(2026, 3, 31))),
    "units/1.csv": "day,额(元)\n2026-01-05,110\n",
    "units/2.csv": "day,额(万元)\n2026-02-05,2\n",
    "monthly.csv": dated(date(2025 + n // 12, n % 12 + 1, 1) for n in range(14)),
    "weekdays.csv": dated(day for day in days(date(2026, 2, 1), date(2026, 5, 31)) if day.weekday() < 5),
}
JOIN = "FROM 'orders.csv' JOIN 'customers.csv' USING (customer)"


@pytest.fixture(autouse=True)
def files(isolated):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, "utf-8")
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        dollars, yen = (book.add_format({"num_format": code}) for code in ('"$"#,##0', "[$¥-411]#,##0"))
        for y, row in enumerate([["deal", "value"], ["A", 100], ["B", 900], ["C", 250]]):
            sheet.write_row(y, 0, row)
        sheet.set_row(2, options={"hidden": True})
        sheet = book.add_worksheet("Prices")
        for y, (row, form) in enumerate([(["item", "price"], None), (["a", 10], dollars), (["b", 1500], yen)]):
            sheet.write_row(y, 0, row, form)


def cautions(sql):
    result = call("query_data", sql=sql)
    assert result.ok, result.text
    return result.cautions


@pytest.mark.parametrize(
    ("sql", "parts"),
    [
        ("SELECT sum(amount) FROM 'twice.csv'", ["1 duplicate row", "250 of 685 in amount", "DISTINCT"]),
        ("SELECT sum(sales) FROM 'both/*.csv'", ["1 duplicate row", "110 of 485", "EXCLUDE"]),
        ("SELECT sum(sales) FROM 'm/*.csv'", ["missing from m/2.csv", "250", 'coalesce("sales", "net sales")']),
        ("SELECT sum(amount) FROM 'money.csv'", ["JPY 15,000, USD 135", 'Group by "cur"']),
        ("SELECT sum(amount) FROM 'signs.csv'", ["$ 135, € 250", '"amount_currency"']),
        ("SELECT sum(sales) FROM 'abroad/*.csv'", ["$ 110, € 250", '"filename"']),
        ("SELECT avg(price) FROM 'book.xlsx#Prices'", ["$ 10, ¥ 1,500"]),
        (f"SELECT sum(amount) {JOIN} WHERE customer > 'C1'", ["1 row (250 in amount) had no match", "C2", "LEFT JOIN"]),
        (f"SELECT sum(amount) {JOIN} WHERE amount < 200", ["repeated for C1", "1 extra row (110 in amount)"]),
        (f"SELECT sum(target) {JOIN} WHERE target > 9", ["repeated for C3", "(70 in target)"]),
        (
            """WITH o AS (FROM 'orders.csv') SELECT count(*)
            FROM o, (SELECT DISTINCT customer AS c FROM 'customers.csv') c WHERE c.c = o.customer""",
            ["1 row had no match", "C2"],
        ),
        ("SELECT sum(1月 + 2月) FROM 'wide.csv'", ["lost 1 row", "30 of 55 in 2月", "coalesce"]),
        ("SELECT sum(price) FROM 'lines.csv' WHERE status = 'paid'", ["blank in 1 row", "25 of 39", "last_value"]),
        ("SELECT region, sum(amount) FROM 'groups.csv' GROUP BY 1", ["blank in 2 rows", "32 of 46"]),
        ("SELECT sum(amount) FROM 'times.csv' WHERE \"at\" BETWEEN '2026-01-01' AND '2026-01-31'", ["100 of 110"]),
        ("SELECT count(*) FROM 'times.csv' WHERE \"at\" <= DATE '2026-01-31'", ["start of 2026-01-31", "::DATE"]),
        ("SELECT city, sum(amount) FROM 'labels.csv' GROUP BY 1", ["'new york'", "'New  York'", "29 of 48"]),
        ("SELECT sum(amount) FROM 'labels.csv' WHERE city = 'oslo'", ["'Oslo' / 'oslo'"]),
        ("SELECT count(DISTINCT city) FROM 'wide letters.csv'", ["Ｏｓｌｏ"]),
        ("SELECT sum(value) FROM 'book.xlsx'", ["1 hidden row", "900 of 1,250", "WHERE NOT hidden_row"]),
        ("SELECT sum(amount) FROM 'shifted.csv'", ["shifted", "1299.00"]),
        ("SELECT sum(amount) FROM 'stale.csv'", ["485", "435"]),
        ("SELECT sum(amount) FROM 'two.csv'", ["2 tables", "'two.csv#A5:B7'"]),
        ("SELECT sum(votes) FROM 'maybe.csv'", ["Whole | 270", "may be"]),
        ("SELECT month(day), sum(amount) FROM 'cut.csv' WHERE day > '2026-02-01' GROUP BY 1", ["25 of its 30 days"]),
        (
            """WITH m AS (SELECT strftime(t.day, '%Y-%m') AS month, amount FROM 'cut.csv' t)
            SELECT month, sum(amount) FROM m WHERE month < '2026-03' GROUP BY ALL""",
            ["first period", "starts on 2026-01-20", "\"day\" >= '2026-02-01'"],
        ),
        ("SELECT month(day), sum(amount) FROM 'hole.csv' GROUP BY 1", ["13 days from 2026-02-09 to 2026-02-21"]),
        ("""SELECT sum("额(元)") FROM 'units/*.csv'""", ['coalesce("额(元)", "额(万元)" * 10000)']),
        ("SELECT year(day), sum(amount) FROM 'monthly.csv' GROUP BY 1", ["2026-01-01 to 2026-12-31"]),
        ("SELECT year(day), quarter(day), sum(amount) FROM 'monthly.csv' GROUP BY ALL", ["2026-01-01 to 2026-03-31"]),
    ],
)
def test_a_caution_says_what_is_at_stake_and_how_to_get_the_other_figure(sql, parts):
    (caution,) = cautions(sql)
    assert [part for part in parts if part not in caution] == [], caution


@pytest.mark.parametrize(
    ("sql", "figure"),
    [
        ("SELECT sum(amount) FROM (SELECT DISTINCT * FROM 'twice.csv')", 435),
        ("SELECT sum(amount) FROM 'twice.csv' WHERE month(day) = 2", 75),
        ("SELECT max(amount) FROM 'twice.csv'", 250),
        ("SELECT sum(sales) FROM (SELECT DISTINCT * EXCLUDE (filename) FROM 'both/*.csv')", 375),
        ("SELECT sum(coalesce(sales, \"net sales\")) FROM 'm/*.csv'", 360),
        ("SELECT sum(sales) FROM 'm/*.csv' WHERE day < '2026-02-01'", 110),
        ("SELECT sum(qty) FROM 'money.csv'", 7),
        ("SELECT sum(amount), country FROM 'money.csv' GROUP BY 2 ORDER BY 1", 135),
        ("SELECT sum(amount) FROM 'money.csv' WHERE cur = 'USD'", 135),
        ("SELECT sum(amount), amount_currency FROM 'signs.csv' GROUP BY 2 ORDER BY 1", 135),
        (f"SELECT sum(amount) {JOIN} WHERE customer = 'C3'", 480),
        ("SELECT count(*) FROM 'orders.csv' LEFT JOIN 'customers.csv' USING (customer) WHERE segment IS NULL", 1),
        ("SELECT sum(coalesce(1月, 0) + 2月) FROM 'wide.csv'", 65),
        ("SELECT sum(1月) + sum(2月) FROM 'wide.csv'", 65),
        ("SELECT sum(price) FROM 'lines.csv'", 39),
        (
            """SELECT sum(price) FROM (SELECT * REPLACE (last_value(status IGNORE NULLS) OVER (ROWS UNBOUNDED PRECEDING)
            AS status) FROM 'lines.csv') WHERE status = 'paid'""",
            35,
        ),
        ("SELECT sum(amount) FROM 'times.csv' WHERE \"at\"::DATE BETWEEN '2026-01-01' AND '2026-01-31'", 110),
        (r"SELECT count(DISTINCT lower(regexp_replace(city, '[\s\pZ]', '', 'g'))) FROM 'labels.csv'", 2),
        ("SELECT sum(amount) FROM 'labels.csv' WHERE city = 'Oslo'", 1),
        ("SELECT sum(value) FROM 'book.xlsx' WHERE NOT hidden_row", 350),
        ("SELECT sum(value) FROM 'book.xlsx' WHERE deal = 'A'", 100),
        ("SELECT sum(units) FROM 'two.csv#A5:B7'", 9),
        ("SELECT count(*) FROM 'stale.csv'", 3),
        ("SELECT count(*), month(day) FROM 'cut.csv' WHERE month(day) = 2 GROUP BY 2", 28),
        ("SELECT count(*), date_trunc('month', day) FROM 'monthly.csv' GROUP BY 2", 1),
        ("SELECT count(*), date_trunc('month', day) FROM 'weekdays.csv' GROUP BY 2 ORDER BY 2", 20),
    ],
)
def test_a_query_that_the_flaw_does_not_touch_draws_none(sql, figure):
    result = call("query_data", sql=sql)
    assert (result.value["rows"][0][0], list(result.cautions)) == (figure, [])


@pytest.mark.parametrize("seed", range(30))
def test_a_clean_file_draws_none_and_loses_no_row(seed):
    rng = random.Random(seed)
    size = rng.choice([4, 8, 15, 60, 400])
    top = rng.choice([9, 100, 10**5])
    rows = [f"P{n},{rng.choice(['North', 'South'])},{rng.randint(1, 5)},{rng.randint(1, top)}\n" for n in range(size)]
    Path("t.csv").write_text("product,region,qty,amount\n" + "".join(rows))
    result = call("query_data", sql="SELECT region, count(*), sum(qty * amount) FROM 't.csv' GROUP BY 1")
    assert (sum(row[1] for row in result.value["rows"]), list(result.cautions)) == (size, [])


def test_rows_that_repeat_by_chance_are_no_duplicates():
    rng = random.Random(1)
    Path("t.csv").write_text("size,qty\n" + "".join(f"{rng.choice('SML')},{rng.randint(1, 9)}\n" for _ in range(300)))
    assert not cautions("SELECT sum(qty) FROM 't.csv'")


def test_the_person_gets_a_caution_once_for_all_queries_and_files():
    sql = "SELECT {}, sum(amount) FROM 'twice.csv' GROUP BY 1"
    steps = [scripted(name, sql=sql.format(key)) for name, key in [("export_table", "id"), ("plot_chart", "day")]]
    run = Agent(ScriptedModel([*steps, "Done."]), tools=toolkits.data(".")).run("Sum it.")
    assert [len(result.cautions) for result in run.calls] == [1, 1]
    assert len(run.cautions) == 1


def test_a_user_who_writes_chinese_is_cautioned_in_chinese():
    steps = [scripted("query_data", sql=f"SELECT sum(amount) FROM '{name}.csv'") for name in ("twice", "stale")]
    run = Agent(ScriptedModel([steps, "好了。"]), tools=toolkits.data(".")).run("总金额是多少？")
    assert run.cautions == [
        "twice.csv 中有 1 行重复，每一列都与前面某行相同（amount 共 685，其中 250）。"
        "如只计一次，请查询 (SELECT DISTINCT * FROM 'twice.csv')。",
        "stale.csv 中“Total”行的 amount 为 485，但各行相加为 435。这里的数字按各行计算。",
    ]


def test_both_languages_give_the_same_facts():
    def fields(text):
        return set(re.findall(r"\{(\w+)", text.replace("{rows}", "{count}"))) - {"s"}

    texts = tomllib.loads(Path(wording.__file__).with_name("texts.toml").read_text("utf-8"))
    assert [key for key, text in texts.items() if fields(text["en"]) != fields(text["zh"])] == []


JANUARY = "SELECT sum(amount) FROM 'times.csv' WHERE \"at\"{} BETWEEN '2026-01-01' AND '2026-01-31'"
SHORT, WHOLE = JANUARY.format(""), JANUARY.format("::DATE") + " AND amount > 0"


@pytest.mark.parametrize(
    ("queries", "answer", "stands"),
    [
        ([SHORT, WHOLE.replace("sum(amount)", "sum(amount) * 3")], "It was 330.", False),
        ([SHORT, WHOLE], "It was 110.", False),
        ([SHORT, WHOLE], "It was 10.", True),
        ([SHORT, WHOLE], "January was good.", True),
        ([WHOLE, SHORT], "It was 110.", True),
        ([SHORT, "SELECT max(amount) + 7 FROM 'times.csv'"], "It was 107.", True),
        ([SHORT.replace("sum(amount)", "sum(amount) * 37"), WHOLE], "It was 110, against 370.", True),
        (["SELECT sum(1月 + 2月) FROM 'wide.csv'", "SELECT sum(1月) + sum(2月) FROM 'wide.csv'"], "Both: 65", False),
        (
            ["SELECT sum(amount) FROM 'twice.csv'", "SELECT sum(amount) FROM (SELECT DISTINCT * FROM 'twice.csv')"],
            "It was 435.",
            True,
        ),
    ],
)
def test_a_caution_about_a_query_goes_once_the_answer_rests_on_a_better_one(queries, answer, stands):
    agent = Agent(ScriptedModel([*(scripted("query_data", sql=sql) for sql in queries), answer]), tools=toolkits.data())
    run = agent.run("Sum it.")
    assert any(result.cautions for result in run.calls)
    assert bool(run.cautions) == bool(agent.get_run(run.thread).cautions) == stands
