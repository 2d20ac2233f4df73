import base64
import io
import zipfile
from pathlib import Path

import docx
import lxml.html
import pypdfium2
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from PIL import Image

from support.lab import chromium
from support.tables import call
from toolrig import Agent, ToolOutput, tool, toolkits
from toolrig.testing import ScriptedModel, call as step

TREND = "SELECT 月份, 地区, 金额 FROM 't.csv'"
PIECES = [
    "![c](a.png)",
    "\n",
    "\n\n",
    "# ",
    "- ",
    "1. ",
    "   ",
    "> ",
    "**",
    "字",
    "|a|b|\n|-|-|\n|",
    "|",
    "```",
    "[",
    "](u)",
]


@pytest.fixture(autouse=True)
def sales(isolated):
    Path("t.csv").write_text("月份,地区,金额\n2026-01-01,华东,1\n2026-02-01,华东,2\n2026-01-01,$\\x$,4\n", "utf-8")


def test_a_report_is_self_contained_and_inert():
    chart = call("plot_chart", sql=TREND).value["path"]
    markdown = f"""| a |\n|---|\n| 华东 |\n\n![trend]({chart}) ![pixel](https://example.invalid/p.png)
<script>alert(1)</script> <img src=x onerror=alert(1)> [go](javascript:alert(1))"""
    result = call("write_report", markdown=markdown, title="</title><b>", charts=[chart])
    page = Path(result.value["path"]).read_text("utf-8")
    assert page.count("<img") == page.count('src="data:image/png;base64,') == 1
    assert "<td>华东</td>" in page
    assert "default-src 'none'" in page
    assert not any(part in page for part in ["<script", "<b>", "<a ", "example.invalid"])


def test_a_chart_beside_the_report_can_be_given_by_its_bare_name():
    chart = Path(call("plot_chart", sql=TREND).value["path"])
    result = call("write_report", markdown=f"![trend]({chart})", charts=[chart.name])
    assert Path(result.value["path"]).read_text("utf-8").count("<img") == 1
    assert "no file other.png" in call("write_report", markdown="![](other.png)").text


@pytest.mark.parametrize("path", ["../x.png", ".env", "t.csv"])
def test_a_report_embeds_only_images_from_the_folder(path):
    Path(".env").write_text("A=1")
    assert not call("write_report", markdown=f"![]({path})").ok
    assert not Path("outputs").exists()


def page(markdown, **more):
    return lxml.html.parse(call("write_report", markdown=markdown, **more).value["path"]).getroot()


def word(markdown, **more):
    return docx.Document(call("write_report", markdown=markdown, filename="r.docx", **more).value["path"])


def months(count=12):
    amounts = [f"{91234.5 * month:,.2f}" for month in range(1, count + 1)]
    headings = "|".join(f"{month}月" for month in range(1, count + 1))
    return f"|地区|{headings}|\n|{'-|' * (count + 1)}\n|华东|{'|'.join(amounts)}|\n", amounts


@pytest.mark.parametrize(
    ("title", "markdown", "headings"),
    [
        ("Q1 sales", "# Summary\n\n## East", ["h1 Q1 sales", "h2 Summary", "h3 East"]),
        ("Q1 sales", "# Q1 Sales\n\n## East", ["h1 Q1 Sales", "h2 East"]),
        ("Q1 sales", "## East", ["h1 Q1 sales", "h2 East"]),
        ("", "# Summary\n\n## East", ["h1 Summary", "h2 East"]),
    ],
)
def test_the_title_shows_once_above_the_texts_own_headings(title, markdown, headings):
    shown = page(markdown, title=title)
    assert [f"{one.tag} {one.text}" for one in shown.xpath("//h1|//h2|//h3")] == headings
    assert (shown.findtext(".//title"), shown.get("lang")) == (headings[0][3:], "en")


def test_a_chinese_report_has_its_language_bold_text_captions_and_numbers_set_right():
    chart = call("plot_chart", sql=TREND).value["path"]
    shown = page(f"**结论：**销售增长\n![月度*走势*]({chart})\n以上。\n\n{months(2)[0]}")
    assert (shown.get("lang"), shown.xpath("//p/strong/text()")) == ("zh-CN", ["结论："])
    assert [one.tag for one in shown.body] == ["p", "figure", "p", "div"]
    assert shown.xpath("//figcaption/text()") == ["月度走势"]
    assert shown.xpath("//td[@style='text-align:right']/text()") == months(2)[1]


@pytest.mark.parametrize(
    ("filename", "saved"), [("r.docx", "r.docx"), ("r.DOCX", "r.DOCX"), ("r", "r.html"), ("v1.2", "v1.2.html")]
)
def test_the_name_decides_the_format(filename, saved):
    assert call("write_report", markdown="Hi", filename=filename).value["path"] == f"outputs/{saved}"
    assert zipfile.is_zipfile(f"outputs/{saved}") == saved.lower().endswith("docx")


def test_another_format_is_refused_by_name():
    assert "report.pdf" in call("write_report", markdown="Hi", filename="report.pdf").error.message


def test_a_word_report_has_words_own_headings_lists_tables_and_pictures():
    chart = call("plot_chart", sql=TREND).value["path"]
    table, amounts = months()
    file = word(f"# 概要\n\n**结论：**增长\x07 <b>\n\n3. 甲\n   - 乙\n\n{table}\n![走势]({chart})", title="报告")
    paragraphs = [(one.style.name, one.text) for one in file.paragraphs if one.text]
    assert paragraphs[:6] == [
        ("Title", "报告"),
        ("Heading 1", "概要"),
        ("Normal", "结论：增长 <b>"),
        ("List Number", "甲"),
        ("List Bullet 2", "乙"),
        ("Caption", "图 1  走势"),
    ]
    assert [run.text for run in file.paragraphs[2].runs if run.bold] == ["结论："]
    cells = [cell for one in file.tables for cell in one.rows[1].cells[1:]]
    assert [cell.text for cell in cells] == amounts and {cell.paragraphs[0].alignment.name for cell in cells} == {
        "RIGHT"
    }
    assert (len(file.inline_shapes), paragraphs[-1]) == (1, ("Code", TREND))


def test_a_damaged_image_is_named():
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\nnot really")
    assert "damaged" in call("write_report", markdown="![](a.png)", filename="r.docx").error.message


@settings(derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_markdown_makes_both_kinds_of_report(pieces):
    Image.new("RGB", (2, 2)).save("a.png")
    markdown = "".join(pieces)
    assert len(page(markdown).xpath("//img")) == len(word(markdown).inline_shapes)


@pytest.mark.integration
def test_a_report_fits_a_phone_and_prints_whole_on_a4():
    chart, (table, amounts) = call("plot_chart", sql=TREND).value["path"], months()
    rows = "".join(f"|start{n}|{'some words ' * 25} end{n}|\n" for n in range(30))
    sections = "".join(f"## Part{n}\n\nSee this.\n\n![Caption{n}]({chart})\n\n" for n in range(4))
    path = call("write_report", markdown=f"{'x' * 200}\n\n{table}\n|a|b|\n|-|-|\n{rows}\n{sections}").value["path"]
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 390, "height": 800})
        tab.goto(Path(path).absolute().as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") == 390
        # Text of 10 points is then at least 10 pixels high.
        chart = tab.locator("img").first.evaluate("one => [one.currentSrc, one.width]")
        drawn = Image.open(io.BytesIO(base64.b64decode(chart[0].partition(",")[2])))
        assert 10 / 72 * drawn.info["dpi"][0] * chart[1] / drawn.width >= 10
        tab.locator("summary").first.click()
        assert tab.get_by_text(TREND).first.is_visible()
        pages = [one.get_textpage().get_text_bounded() for one in pypdfium2.PdfDocument(tab.pdf(format="A4"))]
    assert all(amount in pages[0] for amount in amounts)
    pairs = [(f"start{n}", f"end{n}") for n in range(30)] + [(f"Part{n}", f"Caption{n}") for n in range(4)]
    assert all(any({*pair} <= {*one.split()} for one in pages) for pair in pairs)


@pytest.mark.parametrize("filename", ["r.html", "r.docx"])
def test_a_threads_cautions_reach_its_report_though_the_text_leaves_them_out(filename):
    @tool(read_only=True)
    def total() -> ToolOutput:
        """Total."""
        return ToolOutput(5, cautions=["3 rows are <b>repeated."])

    script = [step("total"), "Five.", step("write_report", markdown="All is well.", filename=filename), "Saved."]
    agent = Agent(ScriptedModel(script), [total, *toolkits.data()], store=":memory:")
    for message in ("Total?", "A report, please."):
        agent.run(message, thread="t")
    if filename.endswith("docx"):
        assert docx.Document("outputs/r.docx").paragraphs[1].text == "3 rows are <b>repeated."
    else:
        assert lxml.html.parse("outputs/r.html").xpath("//aside//li/text()") == ["3 rows are <b>repeated."]
