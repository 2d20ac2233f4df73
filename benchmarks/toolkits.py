"""How long the web, browser, database, document and message tools take, on small and large inputs.

python benchmarks/toolkits.py [web browser database documents messages] [--postgres URL]

Each time is of a whole run that makes one call, with a scripted model, a SQLite store and servers on loopback. A
write is approved at once. "Again" repeats the call, as a model does when it reads on. Imports are not counted.
"""

import argparse
import copy
import logging
import random
import re
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.http import HttpServer
from support.smtp import SmtpServer
from support.tavily import TavilyServer, hit
from toolrig import Agent, toolkits
from toolrig.testing import ScriptedModel, call

WORDS = "the sales of each region rose while refunds and late orders fell during a quiet quarter".split()  # noqa: SIM905
rng = random.Random(0)


def prose(words):
    return " ".join(rng.choices(WORDS, k=words))


class Sink(SmtpServer):
    async def handle_DATA(self, *_):
        return "250 OK"


class Timer:
    def __init__(self, tools):
        self._next = None
        script = [lambda messages: "Done." if messages[-1].type == "tool" else self._next] * 1000
        self._agent = Agent(ScriptedModel(script), tools, store="runs.db", approve=lambda pending: True)

    def run(self, name, thread=None, **args):
        self._next, start = call(name, **args), time.perf_counter()
        result = self._agent.run("Go on.", thread=thread).calls[-1]
        assert result.ok, result.error
        return result.value, 1000 * (time.perf_counter() - start)

    def row(self, label, name, **args):
        (value, first), (_, again) = self.run(name, **args), self.run(name, **args)
        print(f"| `{name}` | {label} | {first:,.0f} | {again:,.0f} |", flush=True)
        return value


def article(sections):
    table = "<table>" + "<tr><td>North<td>1,200.50<td>2026-01-31" * 5 + "</table>"
    body = (f"<h2>{prose(4)}</h2><p>{prose(80)} <a href='/page/{n}'>{prose(2)}</a></p>{table}" for n in range(sections))
    return f"<title>Report</title><nav><a href=/>Home</a></nav><main>{''.join(body)}</main>"


def web(_):
    hits = [hit(f"https://example.com/{n}", content=prose(200)) for n in range(10)]
    with HttpServer({"/small": article(20), "/large": article(5000)}) as site, TavilyServer(hits) as tavily:
        timer = Timer(toolkits.web([site.host], tavily_api_key=tavily.key, tavily_base_url=tavily.url))
        timer.run("search_web", query="warm")
        timer.run("fetch_page", url=f"{site.url}/small")
        timer.row("10 hits", "search_web", query="sales", max_results=10)
        for path, page in site.routes.items():
            timer.row(f"{len(page) // 1000:,} kB of HTML", "fetch_page", url=site.url + path)


def browser(_):
    form = "<label>Name <input></label><button onclick=\"document.title += '!'\">Send</button>"
    with HttpServer({"/small": form + article(20), "/large": form + article(500)}) as site:
        timer = Timer(toolkits.browser([site.host]))
        timer.row("Starting Chromium", "browser_open", thread="t", url=f"{site.url}/small")
        for path, page in site.routes.items():
            size = f"{len(page) // 1000:,} kB of HTML"
            timer.row(size, "browser_open", thread="t", url=site.url + path)
            outline = timer.row(size, "browser_read", thread="t")
            page, button = re.search(r"Page: (\w+)", outline)[1], re.search(r'"Send" \[ref=(\w+)', outline)[1]
            timer.row(size, "browser_click", thread="t", page=page, ref=button)
        timer.row("One screen", "browser_screenshot", thread="t")


def database(options):
    from sqlalchemy import create_engine, make_url

    url = options.postgres or "sqlite:///shop.db"
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg") if options.postgres else url)
    with engine.begin() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE orders AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1e6)"
            " SELECT id, 'city ' || (id / 10000) AS city, id * 0.25 AS amount, 'open' AS status FROM n"
        )
        connection.exec_driver_sql("CREATE INDEX by_id ON orders (id)")
        connection.exec_driver_sql("ANALYZE")
        for n in range(99):
            columns = ", ".join(f"column_{number} TEXT" for number in range(20))
            connection.exec_driver_sql(f"CREATE TABLE t{n} (id INTEGER PRIMARY KEY, up INT REFERENCES t0, {columns})")
    timer = Timer(toolkits.database(url, allow_writes=True))
    update = "UPDATE orders SET status = 'paid' WHERE id <= {}"
    timer.run("change_database", sql=update.format(1))
    timer.row("1 table", "describe_database", tables=["orders"])
    timer.row("100 tables", "describe_database")
    timer.row("1 row by its key", "query_database", sql="SELECT * FROM orders WHERE id = 17")
    timer.row("The first 200 of 1,000,000 rows", "query_database", sql="SELECT * FROM orders")
    timer.row("Sums of 1,000,000 rows", "query_database", sql="SELECT city, sum(amount) FROM orders GROUP BY city")
    for rows in (1, 100_000):
        timer.row(f"{rows:,} of 1,000,000 rows", "change_database", sql=update.format(rows))


def write_pdf(name, pages, ruled=False):
    from matplotlib import rc_context
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure
    from pypdfium2 import PdfDocument

    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    figure = Figure((8.3, 11.7))
    figure.text(0.1, 0.9, "\n".join(prose(12) for _ in range(20 if ruled else 45)), va="top")
    if ruled:
        axes = figure.add_axes((0.1, 0.1, 0.8, 0.4))
        axes.axis("off")
        axes.table([[prose(1), *(rng.randrange(10**6) for _ in range(4))] for _ in range(20)], loc="center")
    with rc_context({"pdf.use14corefonts": True}), PdfPages("page.pdf") as page:
        page.savefig(figure)
    document = PdfDocument.new()
    document.import_pages(PdfDocument("page.pdf"), [0] * pages)
    document.save(name)


def write_word(name, pages):
    import docx

    document = docx.Document()
    document.add_heading(prose(4))
    for _ in range(4):
        paragraph = document.add_paragraph(prose(50))
        paragraph.add_run(prose(5)).bold = True
        paragraph.add_run(prose(45))
    for cell in (cell for row in document.add_table(5, 4).rows for cell in row.cells):
        cell.text = str(rng.randrange(10**6))
    body = document.element.body
    body[:0] = [copy.deepcopy(part) for _ in range(pages - 1) for part in body[:-1]]
    document.save(name)


def write_slides(name, slides):
    import pptx

    deck = pptx.Presentation()
    for _ in range(slides):
        slide = deck.slides.add_slide(deck.slide_layouts[1])
        slide.shapes.title.text, slide.placeholders[1].text = prose(4), "\n".join(prose(10) for _ in range(6))
    deck.save(name)


def documents(_):
    Path("files").mkdir()
    kinds = {
        "PDF of text, {} pages": ("pdf", write_pdf, 2, 500),
        "PDF with tables, {} pages": ("pdf", lambda name, pages: write_pdf(name, pages, ruled=True), 2, 500),
        "Word, {} pages": ("docx", write_word, 2, 500),
        "PowerPoint, {} slides": ("pptx", write_slides, 5, 300),
    }
    timer = Timer(toolkits.files("files"))
    for number, (label, (suffix, write, *sizes)) in enumerate(kinds.items()):
        for size in (1, *sizes):
            write(f"files/{(path := f'{number}-{size}.{suffix}')}", size)
            timer.row(label.format(size), "read_file", path=path) if size > 1 else timer.run("read_file", path=path)
    timer.run("search_files", query="late refunds", path="0-1.pdf")
    timer.row("All of those, once read", "search_files", query="late refunds")


def messages(_):
    Path("large.bin").write_bytes(rng.randbytes(20_000_000))
    reply = {"ok": True, "channel": "C1", "ts": "1.1", "result": {"chat": {"id": 1}, "message_id": 1}, "id": "1"}
    with Sink() as smtp, HttpServer({"*": reply}) as service:
        mail = {"to": ["li@example.com"], "subject": "Sales", "body": prose(200)}
        for label, settings in {
            "SMTP": {"smtp_host": "127.0.0.1", "smtp_port": smtp.port},
            "Resend": {"resend_api_key": "re_test", "resend_api_url": service.url},
        }.items():
            timer = Timer(toolkits.email(sender="me@example.com", **settings))
            timer.run("send_email", **mail)
            timer.row(f"{label}, 200 words", "send_email", **mail)
            timer.row(f"{label}, 20 MB attached", "send_email", **mail, attachments=["large.bin"])
        slack = toolkits.slack("xoxb-test", channel="C1", base_url=f"{service.url}/")
        timer = Timer([*slack, *toolkits.telegram("1:test", chat_id=1, base_url=service.url)])
        for name, sizes in {"send_slack_message": (100, 40_000), "send_telegram_message": (100, 4096)}.items():
            timer.run(name, text="warm")
            for size in sizes:
                timer.row(f"{size:,} characters", name, text=prose(size)[:size])


def main():
    groups = {group.__name__: group for group in (web, browser, database, documents, messages)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(groups), help="by default, all")
    parser.add_argument("--postgres", help="an empty database, to time in place of SQLite")
    options = parser.parse_args()
    print("| Tool | Input | First, ms | Again, ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in options.groups:
            groups[name](options)


if __name__ == "__main__":
    main()
