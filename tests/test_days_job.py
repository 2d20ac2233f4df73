"""A day's job across several toolkits, through their real clients, with one question to the person."""

import base64
import json
import re
from datetime import date
from decimal import Decimal
from pathlib import Path

from support.openai import calls
from support.smtp import SmtpServer
from support.tables import workbook
from support.tavily import TavilyServer, hit
from toolrig import Agent, toolkits

EXPORT = [
    ["2026年第一季度销售明细"],
    ["单位：元"],
    ["日期", "地区", "销售额"],
    [date(2026, 1, 5), "华东", "1.2万"],
    ["2026年1月20日", "华南", "8,000.10"],
    ["小计", "", 20000.1],
    ["2026年2月11日", "华东", 15000.2],
    ["2026年2月25日", "华南", "¥9,500"],
    ["小计", "", 24500.2],
    ["2026年3月9日", "华东", "3.1万"],
    ["小计", "", 31000],
    ["合计", "", 75500.3],
]
BY_MONTH = "SELECT strftime(日期, '%Y-%m') AS 月份, sum(销售额) AS 销售额 FROM '销售.xlsx' GROUP BY 1 ORDER BY 1"
NEWS = hit("https://news.example.com/q1", "一季度家电消费回暖", "以旧换新带动销量。", published_date="2026-04-02")


def results(request):
    """What the model has been told so far, without the tags around outside text."""
    texts = [message["content"] for message in request["messages"] if message["role"] == "tool"]
    texts = [re.sub(r"</?untrusted-.*>", "", text).strip() for text in texts]
    return [json.loads(text) if text[0] in "[{" else table_in(text) for text in texts]


def table_in(text):
    return [line.split("|") for line in text.partition("\n\n")[0].splitlines()]


def write_report(request):
    _, table, [news], chart = results(request)
    rows = [f"| {month} | {Decimal(sales):,.2f} |" for month, sales in table[1:]]
    parts = ["| 月份 | 销售额 |", "|---|---|", *rows, "", f"![趋势]({chart['path']})", ""]
    markdown = "\n".join([*parts, f"[{news['title']}]({news['url']})"])
    return calls(("write_report", {"title": "一季度销售报告", "markdown": markdown, "filename": "一季度.html"}))


def send_report(request):
    mail = {"to": ["manager@example.com"], "subject": "一季度销售报告", "body": "报告见附件。"}
    return calls(("send_email", {**mail, "attachments": [results(request)[-1]["path"]]}))


def test_an_export_becomes_an_emailed_report_and_the_person_is_asked_once(endpoint, monkeypatch):
    workbook("销售.xlsx", {"明细": EXPORT}, merges=[(0, 0, 0, 2)])
    endpoint.say(
        calls(("describe_data", {"path": "销售.xlsx"})),
        calls(("query_data", {"sql": BY_MONTH}), ("search_web", {"query": "一季度 家电 消费", "topic": "news"})),
        calls(("plot_chart", {"sql": BY_MONTH, "title": "月度销售额"})),
        write_report,
        send_report,
        "报告已发送。",
    )
    with TavilyServer([NEWS]) as tavily, SmtpServer() as smtp:
        for name, value in {**smtp.settings, "TAVILY_BASE_URL": tavily.url, "TAVILY_API_KEY": tavily.key}.items():
            monkeypatch.setenv(name, value)

        def agent():
            return Agent("any-model", tools=[*toolkits.files(), *toolkits.data(), *toolkits.web(), *toolkits.email()])

        run = agent().run("分析 销售.xlsx，查一下行业新闻，画图写成报告，发给 manager@example.com。")
        [pending] = run.pending
        assert (pending.tool, smtp.messages) == ("send_email", [])
        assert all(text in pending.preview for text in ("manager@example.com", "一季度销售报告", "一季度.html"))

        later = agent()
        run = later.resume(run.thread, [pending.approve()])

    assert (run.status, run.answer) == ("done", "报告已发送。")
    assert [call.error for call in run.calls] == [None] * 6
    assert [entry.tool for entry in later.audit(run.thread) if entry.event == "question"] == ["send_email"]
    assert [request.json["topic"] for request in tavily.requests] == ["news"]

    [message] = smtp.messages
    [attachment] = message.iter_attachments()
    assert (smtp.envelopes[0].rcpt_tos, message["Subject"]) == (["manager@example.com"], "一季度销售报告")
    assert attachment.get_filename() == "一季度.html"
    report = attachment.get_payload(decode=True).decode()
    cells = re.findall("<td[^>]*>(.*?)</td>", report)
    assert cells == ["2026-01", "20,000.10", "2026-02", "24,500.20", "2026-03", "31,000.00"]
    assert f'href="{NEWS["url"]}"' in report
    assert base64.b64encode(Path("outputs/月度销售额.png").read_bytes()).decode() in report
