# ruff: noqa: F811
"""The chat, and what a run looks like at a terminal."""

import re
from pathlib import Path

import pytest

from support.cli import PROGRAM, Screen, cli, exit_code, paid, process, shop  # noqa: F401
from support.openai import Say, calls

SQL = "SELECT month, sum(amount) AS sales\nFROM 't.csv'\nGROUP BY 1 ORDER BY 1"
READY = r"\n>$"
CAUTIOUS = '''
from toolrig import ToolOutput, tool
@tool(read_only=True)
def total():
    """Total."""
    return ToolOutput(5, cautions=["3 rows are repeated."])
'''


def sent(endpoint):
    return [one["content"] for one in endpoint.requests[-1]["messages"] if one["role"] == "user"]


@pytest.fixture
def sales():
    Path("t.csv").write_text("month,amount\n" + "".join(f"m{n},{10**n}\n" for n in range(7)))


@pytest.mark.integration
def test_a_paste_is_one_message_ctrl_c_clears_the_line_and_commands_stay_here(shop, endpoint):
    endpoint.say("One.", "Two.", "Three.", "Four.")
    screen = Screen("chat", *shop)
    screen.until(READY)
    screen.type("half a thought", "thought")
    screen.type("\x03", READY)
    screen.type("/help\r", r"Start a new thread[\s\S]*" + READY)
    screen.type("\x1b[200~a\rb\rc\rd\x1b[201~", r"  d$")
    assert endpoint.requests == []
    screen.type("\r", r"One\.[\s\S]*" + READY)
    screen.type("e\rf\rg\r", r"Two\.[\s\S]*" + READY)
    screen.type("h\\", r"h\\$")
    screen.type("\r", r"> h$")
    screen.type("i\r", r"Three\.[\s\S]*" + READY)
    assert sent(endpoint) == ["a\nb\nc\nd", "e\nf\ng", "h\ni"]
    screen.type("/new\r", r"A new thread[\s\S]*" + READY)
    screen.type("/tmp/x.csv is it?\r", r"Four\.[\s\S]*" + READY)
    assert sent(endpoint) == ["/tmp/x.csv is it?"] and screen.text.count("done · thread") == 4
    screen.type("\x03", r"Ctrl-C again[\s\S]*" + READY)
    screen.child.send("\x03")
    assert exit_code(screen.child) == 0


@pytest.mark.integration
def test_continue_recaps_in_the_users_language_and_up_recalls_their_own_messages(cli, shop, endpoint):
    endpoint.say("记住了", "Theirs", "小李")
    cli("run", "我叫小李", *shop)
    cli("run", "Somebody else's", "--user", "u7", *shop)
    screen = Screen("chat", "--continue", *shop)
    screen.until(r"接着之前的 1 条消息[\s\S]*我叫小李\n  记住了[\s\S]*" + READY)
    screen.type("\x1b[A", "> 我叫小李$")
    screen.type("\r", r"\n小李[\s\S]*已完成 · 会话[\s\S]*" + READY)
    assert sent(endpoint) == ["我叫小李"] * 2
    screen.child.close()


@pytest.mark.integration
def test_a_terminal_gets_the_query_its_rows_and_a_rendered_answer_with_no_void_draft(shop, endpoint, sales):
    answer = "# Sales\n\n**结论：**增长 <b>[red]x</b>\n\n| month | sales |\n|---|---|\n| m0 | 1 |\n| m3 | 1,000 |"
    endpoint.say(calls(("query_data", {"sql": SQL})), Say("A void draft", end="drop"), answer)
    screen = Screen("run", "How are sales?", *shop)
    screen.until("done · thread")
    assert "  SELECT month, sum(amount) AS sales\n  FROM 't.csv'\n  GROUP BY 1 ORDER BY 1\n" in screen.text
    assert "  m0         1\n" in screen.text and "  m4     10000\n  The first 5 of 7 rows" in screen.text
    assert "\nSales\n\n结论：增长 <b>[red]x</b>\n" in screen.text and re.search(r"m0 +1\nm3 +1,000\n", screen.text)
    assert "void" not in screen.text and "|" not in screen.text


@pytest.mark.integration
def test_what_was_typed_before_a_question_does_not_answer_it_and_an_edit_starts_from_the_arguments(shop, endpoint):
    endpoint.say(calls(("refund", {"order": "17", "amount": 50})), "Settled")
    screen = Screen("run", "Refund it", *shop)
    screen.type("y\r", r"until a person agrees[\s\S]*\[l\]ater:$")
    assert paid() == "" and "confirmation" not in screen.text
    screen.type("e\r", r'"amount": 50 }$')
    screen.type("\x7f\x7f\x7f}\r", "Settled")
    assert (exit_code(screen.child), paid()) == (0, "17:5;")


def test_a_pipe_gets_the_markdown_as_written_and_the_query_on_stderr(cli, shop, endpoint, sales):
    endpoint.say(calls(("query_data", {"sql": SQL})), "**Up**\n\n| a |\n|---|")
    ran = cli("run", "Sales?", *shop)
    assert ran.out == "**Up**\n\n| a |\n|---|\n" and "\n  GROUP BY 1 ORDER BY 1\n" in ran.err and "\x1b" not in ran.err


def test_a_caution_is_shown_once_before_any_question_and_again_by_show(cli, shop, endpoint):
    Path("cautious.py").write_text(CAUTIOUS)
    endpoint.say(calls(("total", {})), calls(("refund", {"order": "17", "amount": 5})))
    ran = cli("run", "Refund the total", "-t", "t", "--tools", "cautious.py", *shop)
    assert (ran.code, ran.out) == (3, "\n! Caution: 3 rows are repeated.\n")
    assert cli("show", "t").out.count("3 rows are repeated.") == 1


def test_continue_needs_a_thread_and_adds_to_the_latest(cli, shop, endpoint):
    assert "no thread to continue" in cli("run", "Hi", "-c", *shop).err
    endpoint.say("a", "b", "c")
    for words in (["One"], ["Two"], ["Three", "-c"]):
        cli("run", *words, *shop)
    assert sent(endpoint) == ["Two", "Three"]


def test_email_is_offered_once_a_server_is_set_and_shows_its_body_once(cli, monkeypatch):
    def offered():
        return "send_email" in [one["name"] for one in cli("tools", "--json").json]

    assert not offered()
    monkeypatch.setenv("SMTP_HOST", "127.0.0.1")
    assert not offered() and "SMTP_FROM" in cli("tools").err
    monkeypatch.setenv("SMTP_FROM", "me@example.com")
    ran = cli(
        "call", "send_email", '{"to": ["li@example.com"], "subject": "Q1 sales", "body": "Dear Li,\\nthey rose."}'
    )
    assert ran.code == 3 and [ran.err.count(part) for part in ("they rose", "li@example.com", "Q1 sales")] == [1, 1, 1]


@pytest.mark.parametrize("command", ["", "run", "chat", "resume", "call", "lint", "demo", "eval", "show", "tools"])
def test_help_names_no_python_type(cli, command):
    ran = cli(*command.split(), "--help")
    assert "--help" in ran.out and not re.search(r"<(bool|str|list|int|path)", ran.out)


INVENTED = "They came to 1,111,111, up 73.4% on last year."


def test_an_unsupported_figure_is_named_in_a_pipe_and_by_show(cli, shop, endpoint, sales):
    endpoint.say(calls(("query_data", {"sql": "SELECT sum(amount) FROM 't.csv'"})), *[INVENTED] * 4)
    ran = cli("run", "How are sales?", "-t", "t", *shop)
    assert "does not count" in ran.out
    for out in (ran.out, cli("show", "t").out):
        assert re.search(rf"{INVENTED}\n\n! Unsupported: .*: 73\.4%\n", out)


@pytest.mark.integration
def test_an_unsupported_figure_is_marked_at_a_terminal(shop, endpoint, sales):
    endpoint.say(calls(("query_data", {"sql": "SELECT sum(amount) FROM 't.csv'"})), *[INVENTED] * 4)
    screen = Screen("run", "How are sales?", *shop)
    screen.until("done · thread")
    assert (screen.text.count(INVENTED), screen.underlined()) == (1, "73.4%")


@pytest.mark.integration
def test_a_tools_own_question_is_answered_at_a_terminal_or_by_a_flag(cli, endpoint):
    Path("paint.py").write_text(
        "from langgraph.types import interrupt\nfrom toolrig import tool\n@tool(idempotent=True)\n"
        "def paint():\n    return interrupt('Colour?') + interrupt('Finish?')"
    )
    flags = ["--model", "m", "--tools", "paint.py"]
    endpoint.say(calls(("paint", {})), "Painted")
    hint = cli("run", "Paint it", "-t", "t", *flags).hint.split()
    assert cli("resume", "t", "--answer", hint[hint.index("--answer") + 1], "blue", *flags).code == 3
    screen = Screen("resume", "t", *flags)
    screen.until(r"Finish\?[\s\S]*\[l\]ater:$")
    screen.type("a matt\r", "Painted")
    assert (exit_code(screen.child), endpoint.results()) == (0, ["bluematt"])


@pytest.mark.integration
def test_the_models_question_takes_a_number_or_words_at_a_terminal(shop, endpoint):
    ask = "ask_user", {"question": "Which colour?", "choices": ["Red", "Blue"]}
    endpoint.say(calls(ask), calls(("ask_user", {"question": "How many?"})), calls(ask), "Painted")
    screen = Screen("run", "Paint it", *shop)
    screen.until(r"Which colour\?[\s\S]*2\. Blue[\s\S]*own answer:$")
    screen.type("2\r", r"How many\?[\s\S]*Your answer:$")
    screen.type("2\r", "own answer:$")
    screen.type("no, 绿色\r", "Painted")
    assert (exit_code(screen.child), endpoint.results()) == (0, ["Blue", "2", "no, 绿色"])


@pytest.mark.integration
def test_a_chat_goes_on_while_a_call_waits_for_a_manager_and_offers_to_withdraw_it(shop, endpoint):
    endpoint.say(calls(("write_off", {"order": "7"})), "At nine.", "Dropped.")
    screen = Screen("chat", *shop)
    screen.until(READY)
    screen.type("Write 7 off\r", r"permission manager[\s\S]*" + READY)
    screen.type("When do you open?\r", r"At nine\.[\s\S]*Still waiting: write_off[\s\S]*" + READY)
    screen.type("/resume\r", r"Withdraw this call to write_off\?.*:$")
    screen.type("y\r", r"Dropped\.[\s\S]*" + READY)
    screen.child.sendeof()
    assert (exit_code(screen.child), "withdrew" in sent(endpoint)[-1], paid()) == (0, True, "")


def test_commands_chat_on_and_a_managers_decision_is_followed_up(cli, shop, endpoint):
    endpoint.say(calls(("write_off", {"order": "7"})), "At nine.", "Written off.")
    assert "--reject" in cli("run", "Write 7 off", "-t", "t", *shop).err.partition("To withdraw")[2].splitlines()[1]
    assert ((ran := cli("run", "When do you open?", "-t", "t", *shop)).code, ran.out) == (0, "At nine.\n")
    (pending,) = cli("pending", "--json").json
    ran = cli("resume", "t", "--approve", pending["id"], "--user", "m", "--permission", "manager", *shop)
    assert (ran.code, ran.out, paid()) == (0, "Written off.\n", "7;")
    assert re.search(r"At nine\.[\s\S]*write_off[\s\S]*Written off\.", cli("show", "t").out)
