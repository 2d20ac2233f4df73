# ruff: noqa: F811
"""Images and files on a message, from the command line."""

import base64
import json
from pathlib import Path

import pytest

from support.cli import PROGRAM, cli, process, shop  # noqa: F401
from support.openai import calls
from toolrig import Agent

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.fixture(autouse=True)
def files():
    Path("dot.png").write_bytes(PNG)
    Path("会议 记录.txt").write_bytes("下周三交货，请提前安排仓库的人手。".encode("gbk"))
    Path("empty.txt").touch()


def sent(endpoint):
    messages = endpoint.requests[-1]["messages"]
    return [json.dumps(one["content"], ensure_ascii=False) for one in messages if one["role"] == "user"]


def test_run_sends_its_files_and_show_names_them(cli, endpoint):
    endpoint.say("A dot.")
    ran = cli("run", "What is this?", "-m", "gpt-4o", "-t", "t", "--attach", "dot.png", "-a", "会议 记录.txt")
    (message,) = sent(endpoint)
    assert (ran.out, base64.b64encode(PNG).decode() in message, "下周三交货" in message) == ("A dot.\n", True, True)
    assert "Attached: dot.png, 会议 记录.txt" in cli("show", "t").out
    assert "Attached: dot.png, 会议 记录.txt" in Agent("m").get_run("t")._repr_html_()


def test_a_write_after_an_attachment_waits(cli, endpoint):
    Path("note.py").write_text("def note(): return 1")
    endpoint.say(calls(("note", {})))
    ran = cli("run", "Do it", "-m", "m", "--tools", "note.py", "-a", "会议 记录.txt", "--json")
    assert (ran.code, ran.json["pending"][0]["reason"]) == (3, "untrusted_content")


@pytest.mark.parametrize("command", [["run", "Look"], ["chat"]])
@pytest.mark.parametrize(("name", "why"), [("none.png", "no such file"), (".", "no such file"), ("empty.txt", "empty")])
def test_a_file_that_cannot_be_sent_is_named_before_anything_is(cli, endpoint, command, name, why):
    ran = cli(*command, "-m", "m", "--attach", name)
    assert (ran.code, f"{name} cannot be attached" in ran.err, why in ran.err) == (1, True, True)
    assert (endpoint.requests, cli("threads", "--json").json) == ([], [])


@pytest.mark.integration
@pytest.mark.parametrize("typed", ["会议 记录.txt", '"会议 记录.txt"'])
def test_in_a_chat_a_file_goes_with_the_next_message_alone(endpoint, typed):
    endpoint.say("One.", "Two.", "Three.")
    lines = f"First\n/attach {typed}\nSecond\nThird\n"
    assert process([*PROGRAM, "chat", "-m", "gpt-4o", "--attach", "dot.png"], input=lines).code == 0
    assert [("base64" in one, "下周三" in one) for one in sent(endpoint)] == [
        (True, False),
        (False, True),
        (False, False),
    ]


def test_the_contexts_size_is_passed_on_and_kept_for_resume(cli, shop, endpoint):
    endpoint.say(calls(("refund", {"order": "1", "amount": 1})))
    assert "--context-tokens 64000" in cli("run", "Refund", "--context-tokens", 64000, *shop).hint
