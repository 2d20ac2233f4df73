"""Images and files on a message."""

import base64
import io
import random
import re
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from support.desk import PNG, Desk
from support.openai import Fail, calls
from toolrig import Agent, ConfigError, ContextLengthError, ModelError, User, toolkits

CONFIG = {"configurable": {"thread_id": "t"}}
ENCODED = base64.b64encode(PNG).decode()
SALES = "region,amount\n东区,1200\n西区,3400\n"


def pdf(text="The fee is 4,217 euros."):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, file = Figure(), io.BytesIO()
    figure.text(0.1, 0.5, text)
    with rc_context({"pdf.use14corefonts": True}):
        figure.savefig(file, format="pdf")
    return file.getvalue()


def docx():
    import docx

    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph("The fee is 4,217 euros.")
    document.save(file)
    return file.getvalue()


def pptx():
    import pptx

    deck, file = pptx.Presentation(), io.BytesIO()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "The fee is 4,217 euros."
    deck.save(file)
    return file.getvalue()


def xlsx(rows=(["item"], ["The fee is 4,217 euros."])):
    import openpyxl

    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def asked(endpoint):
    return [one for one in endpoint.requests[-1]["messages"] if one["role"] == "user"][-1]["content"]


@pytest.fixture
def desk(endpoint):
    return Desk("m", endpoint, store="runs.db")


@pytest.mark.parametrize("way", ["path", "text", "bytes", "named", "in the prompt"])
def test_an_image_is_given_as_a_path_or_as_bytes(desk, endpoint, way):
    (path := Path("photo.jpg")).write_bytes(PNG)
    given = {"path": path, "text": "photo.jpg", "bytes": PNG, "named": ("a.png", PNG)}.get(way)
    run = desk.run("A dot.", **({"prompt": "What?", "attachments": [given]} if given else {"prompt": ["What?", path]}))
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}}
    assert asked(endpoint) == [{"type": "text", "text": "What?"}, image] and run.prompt == "What?"


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "base64": ENCODED, "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}", "detail": "low"}},
        {"type": "image", "url": f"data:image/png;base64,{ENCODED}"},
        {"type": "image", "source_type": "base64", "data": ENCODED, "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
        {"type": "image", "mimeType": "image/png", "data": ENCODED, "metadata": {"name": "a.png"}},
    ],
)
def test_a_content_block_goes_through_the_graph_and_is_outside_text(desk, endpoint, block):
    endpoint.say(calls(("pay", {})))
    state = desk.agent.graph.invoke({"messages": [{"role": "user", "content": ["What?", block]}]}, CONFIG)
    assert asked(endpoint)[1]["image_url"]["url"] == f"data:image/png;base64,{ENCODED}"
    assert ("detail" in str(asked(endpoint))) == ("detail" in str(block))
    assert ENCODED not in str(state) and not desk.ran and "attachment" in str(desk.agent.pending()[0])


@pytest.mark.parametrize("way", ["run", "graph"])
def test_it_is_stored_once_and_goes_with_its_thread(endpoint, way):
    image, desk = PNG + random.Random(1).randbytes(1_000_000), Desk("m", endpoint, store="runs.db")
    block = {"type": "image", "base64": base64.b64encode(image).decode(), "mime_type": "image/png"}
    for _ in "12":
        endpoint.say(calls(("weather", {"city": "Oslo"})), "Done.")
        message = HumanMessage([block])
        desk.agent.run(message, thread="t") if way == "run" else desk.agent.graph.invoke(
            {"messages": [message]}, CONFIG
        )
    desk.agent.store.close()
    assert 1_000_000 < sum(path.stat().st_size for path in Path().rglob("*") if path.is_file()) < 1_500_000
    other = Desk("m", endpoint, store="runs.db")
    named = other.run("Still a dot.").messages[0].content
    assert endpoint.bodies[-1].count(block["base64"].encode()) == 2
    endpoint.say("Nothing.", "Nothing.")
    other.agent.run(named, thread="another")
    assert "does not have its data" in asked(endpoint)
    other.agent.delete_thread("t")
    other.agent.run(named, thread="t")
    assert "does not have its data" in asked(endpoint)


def test_another_worker_has_it(endpoint, store):
    Desk("m", endpoint, store=store).run("Seen.", attachments=[PNG, ("notes.txt", b"Some notes.")])
    Desk("m", endpoint, store=store).run("Still there.")
    assert ENCODED.encode() in endpoint.bodies[-1] and b"Some notes." in endpoint.bodies[-1]


def test_another_graphs_message_stays_whole(desk, endpoint):
    builder = StateGraph(MessagesState).add_node("desk", desk.agent.graph).add_edge(START, "desk")
    content = [{"type": "text-plain", "text": "Some notes.", "mime_type": "text/plain"}]
    endpoint.say("Read.")
    state = builder.compile(InMemorySaver()).invoke({"messages": [HumanMessage(content)]}, CONFIG)
    assert state["messages"][0].content == content and 'source="attachment">\nSome notes.' in asked(endpoint)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    ("suffix", "make"),
    [
        ("pdf", pdf),
        ("docx", docx),
        ("pptx", pptx),
        ("xlsx", xlsx),
        ("md", lambda: "费用如下，请查收并确认。The fee is 4,217 euros.".encode("gbk")),
        ("txt", lambda: "The fee is 4,217 euros.".encode("utf-16")),
    ],
)
def test_a_document_is_sent_as_text(desk, endpoint, suffix, make, is_named):
    desk.run("Read.", prompt="", attachments=[(f"fees.{suffix}", make()) if is_named else make()])
    assert re.search(r'(?s)source="attachment">.*The fee is 4,217 euros\..*</untrusted', asked(endpoint))


def test_a_documents_text_has_no_secrets_and_backs_figures(endpoint, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-xyzzy")
    endpoint.say("It is 4,217 euros.")
    run = Agent("m", toolkits.data()).run("Fee?", attachments=[("a.txt", b"Fee: 4,217. Log in with hunter2-xyzzy.")])
    assert run.unsupported == [] and run.usage.steps == 1 and b"hunter2" not in endpoint.bodies[0]


@pytest.mark.parametrize("context", [None, 3000])
def test_the_rest_of_a_long_document_is_read_by_its_handle(endpoint, context):
    def search(body):
        return calls(("read_result", {"handle": re.search(r'handle="(.*?)"', asked(endpoint))[1], "search": "needle"}))

    endpoint.say(search, "Found.")
    run = Agent("m", context_tokens=context).run("Find it", attachments=[("a.txt", b"hay " * 50_000 + b"needle")])
    assert run.calls[0].view.endswith("needle") and run.calls[0].source == "attachment"
    assert endpoint.tool_names(0) == ["read_result"] and len(endpoint.bodies[0]) < (context or 11_000) * 4


def test_a_pdf_goes_as_it_is_to_a_model_that_takes_it_and_as_text_once_refused(endpoint):
    desk = Desk("gpt-4o", endpoint)
    run = desk.run(Fail(400, "unknown variant `file`"), "Read.", attachments=[("fees.pdf", pdf())])
    assert endpoint.requests[0]["messages"][1]["content"][1]["file"]["filename"] == "fees.pdf"
    assert "4,217 euros" in asked(endpoint) and run.cautions == [] and desk.goes_on()


def test_a_small_model_is_sent_the_image(endpoint):
    Desk("m", endpoint, small_model=True).run('{"name": "answer_user"}', "A dot.", attachments=[PNG])
    assert all(ENCODED.encode() in body for body in endpoint.bodies)


@pytest.mark.parametrize(
    "failure",
    [Fail(400, "Invalid file data"), Fail(400, "Bad request"), Fail(500, "image input is not supported - hint")],
)
@pytest.mark.parametrize(
    "bad", [("old.doc", b"\xd0\xcf\x11\xe0" + bytes(20)), ("bad.png", b"\xd0\xcf\x11\xe0" + bytes(20))]
)
def test_one_that_is_refused_spoils_neither_later_messages_nor_other_attachments(desk, endpoint, failure, bad):
    endpoint.respond = lambda body: failure if "0M8R4" in str(body) else "Done."
    desk.run(attachments=[PNG])
    with pytest.raises(ModelError, match=bad[0]):
        desk.run(prompt="I am Ann. What is this?", attachments=[bad])
    run = desk.run(prompt="Never mind.")
    assert run.answer == "Done." and bad[0] in run.cautions[0]
    count = len(endpoint.bodies)
    assert desk.run().cautions == [] and len(endpoint.bodies) == count + 1
    assert all(text.encode() in endpoint.bodies[-1] for text in ("I am Ann.", ENCODED, "cannot be shown"))


def test_one_of_too_many_bytes_is_left_out_later_and_nothing_else(desk, endpoint):
    endpoint.respond = lambda body: Fail(413, "Too large") if len(endpoint.bodies[-1]) > 50_000 else "Done."
    with pytest.raises(ContextLengthError):
        desk.run(prompt="I am Ann.", attachments=[("big.png", PNG + bytes(100_000))])
    run = desk.run(prompt="Never mind.")
    assert "big.png" in run.cautions[0] and b"I am Ann." in endpoint.bodies[-1] and run.usage.total_tokens == 15


def test_a_refused_link_to_an_image_is_left_out_later(desk, endpoint):
    endpoint.respond = lambda body: Fail(400, "Error while downloading") if "gone.png" in str(body) else "Done."
    with pytest.raises(ModelError, match="downloading"):
        desk.run(prompt=["I am Ann.", {"type": "image", "url": f"{endpoint.url}/gone.png"}])
    assert desk.run().answer == "Done." and b"I am Ann." in endpoint.bodies[-1]


@pytest.mark.parametrize(
    "given",
    [("sales.csv", SALES.encode("gbk")), SALES.encode(), ("../it's.xlsx", xlsx([["region", "amount"], ["a", 4600]]))],
)
def test_an_attached_table_is_there_for_the_data_tools_and_for_its_user_alone(endpoint, given):
    def query(body):
        table = re.search(r"it is the table '(.*?)'", asked(endpoint))[1]
        return calls(("query_data", {"sql": f"SELECT sum(amount) FROM '{table}'"}))

    Path("sales.csv").write_text("other,amount\nx,1\n")
    agent, user = Agent("m", toolkits.data()), User("ann")
    endpoint.say(query, "It is 4,600.", query, "Still 4,600.")
    prompt = "Analyse sales.csv" if given[0] == "sales.csv" else "Analyse this"
    run = agent.run(prompt, attachments=[given], thread="t", user=user)
    assert run.calls[0].data["rows"] == [[4600]] and run.unsupported == []
    assert "- amount: number" in asked(endpoint) and "other" not in asked(endpoint)
    assert not agent.registry.call("query_data", run.calls[0].args, user=User("bob")).ok
    assert agent.run("Again", attachments=[given], thread="t", user=user).calls[0].args == run.calls[0].args
    agent.delete_thread("t", user=user)
    assert not any(path.is_file() for path in Path("outputs").rglob("*"))


def test_a_table_that_is_in_the_workspace_is_not_copied(endpoint):
    Path("sales.csv").write_text(SALES)
    endpoint.say("Seen.")
    Agent("m", toolkits.data()).run("Analyse this", attachments=["sales.csv"])
    assert "the table 'sales.csv'" in asked(endpoint) and not Path("outputs").exists()


@pytest.mark.parametrize(
    ("attachments", "words"),
    [
        (["missing.png"], "missing.png cannot be attached: there is no such file"),
        (["."], "no such file"),
        ([b""], "it is empty"),
        ([5], "a path, bytes"),
        ("photo.png", "a list"),
        ([PNG] * 101, "at most 100"),
        (lambda: [("big.png", PNG + bytes(20_000_000))], "big.png cannot be attached: 20.0 MB is over the limit"),
        (lambda: [("big.csv", bytes(50_000_001))], "limit of 50 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_attached_is_refused_before_the_thread_is_touched(desk, attachments, words):
    with pytest.raises(ConfigError, match=words):
        desk.run(attachments=attachments() if callable(attachments) else attachments)
    assert desk.agent.threads() == []


def test_a_malformed_block_is_refused_by_the_graph_and_blocks_no_thread_that_has_it(desk, endpoint):
    given = {"messages": [HumanMessage([{"type": "image", "base64": "A", "mime_type": "image/png"}])]}
    with pytest.raises(ConfigError, match="base64"):
        desk.agent.graph.invoke(given, CONFIG)
    desk.run("Hi.")
    desk.agent.graph.update_state(CONFIG, given)
    assert desk.goes_on() and b"not base64" in endpoint.bodies[-1]


def test_a_request_id_covers_the_attached_bytes(desk):
    Path("a.txt").write_text("One.")
    assert desk.run("Read.", attachments=["a.txt"], request_id="r").answer == "Read."
    assert desk.run(attachments=["a.txt"], request_id="r").answer == "Read."
    Path("a.txt").write_text("Two.")
    with pytest.raises(ConfigError, match="another message"):
        desk.run(attachments=["a.txt"], request_id="r")
