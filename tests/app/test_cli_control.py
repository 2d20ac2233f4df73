# ruff: noqa: F811
"""Cancelling and pruning from the command line, and what it shows of a long run."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import PROGRAM, Screen, cli, exit_code, shop, terminal  # noqa: F401
from support.openai import Say, calls
from support.servers import eventually

SLOW = '''
import asyncio, pathlib
from toolrig import CallContext, tool

@tool(read_only=False)
async def ship(ctx: CallContext):
    """Ship it."""
    pathlib.Path("charged").touch()
    for n in range(1, 4):
        ctx.progress(f"box {n} \\x1b[2J")
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.01)
    pathlib.Path("shipped").touch()
    return "on its way"
'''
posix = pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")


@pytest.fixture
def slow(endpoint):
    Path("slow.py").write_text(SLOW)
    return ["--model", "m", "--tools", "slow.py", "--no-builtins", "--thread", "t"]


def started(*words):
    return subprocess.Popen(
        [*PROGRAM, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    )


@pytest.mark.integration
@posix
def test_cancel_stops_another_process_which_says_how_to_go_on(cli, endpoint, store):
    endpoint.say(Say(deltas=[{"content": "Once"}, 100]), "Once more")
    common = ["--store", store, "--user", "alice"]
    with started("run", "Tell", "--model", "m", "-t", "t", *common) as child:
        assert child.stdout.read(4) == "Once"
        assert "belongs to another user" in cli("cancel", "t", "--store", store, "--user", "bob").err
        assert cli("cancel", "t", "--store", store, "--json").json == {"thread": "t", "cancelled": True}
        assert cli("show", "t", "--json", *common).json["reason"] == "cancelled"
        assert "it was cancelled" in child.communicate()[1] and child.returncode == 4
    assert ((ran := cli("cancel", "t", *common)).code, "not running" in ran.err) == (0, True)
    assert cli("resume", "t", "--model", "m", *common).out == "Once more\n"


def test_cancel_names_a_thread_that_is_missing(cli):
    assert ((ran := cli("cancel", "t")).code, "no thread named t in" in ran.err) == (1, True)


@pytest.mark.integration
@posix
@pytest.mark.parametrize("is_patient", [True, False])
def test_ctrl_c_lets_a_write_finish_unless_it_is_pressed_again(cli, endpoint, slow, is_patient):
    endpoint.say(calls(("ship", {})), "Done")
    with started("run", "Ship", *slow) as child:
        eventually(Path("charged").exists)
        assert "1 call" in (shown := cli("show", "t").out) and "… ship" in shown
        child.send_signal(signal.SIGINT)
        next(line for line in child.stderr if "Letting ship finish" in line)
        Path("go").touch() if is_patient else child.send_signal(signal.SIGINT)
        child.communicate()
    assert (child.returncode, Path("shipped").exists()) == (130 if is_patient else -signal.SIGINT, is_patient)
    (write,) = cli("show", "t", "--json").json["calls"]
    assert ("on its way" if is_patient else "interrupted") in write["text"]
    assert cli("resume", *slow).code == (0 if is_patient else 3)


def test_a_pipe_gets_progress_at_a_readable_pace_and_no_reasoning(cli, endpoint, slow):
    Path("go").touch()
    endpoint.say(calls(("ship", {})), Say(deltas=[{"reasoning_content": "Hm"}, {"content": "Done"}]))
    ran = cli("run", "Ship", *slow)
    assert (ran.out, "Hm" in ran.err) == ("Done\n", False)
    assert [line for line in ran.err.splitlines() if "box" in line] == ["… ship: box 1 \\x1b[2J"]


@pytest.mark.integration
def test_a_terminal_shows_progress_and_reasoning_while_they_last(endpoint, slow):
    endpoint.say(calls(("ship", {})), Say(deltas=[{"reasoning_content": "So it left"}, 1, {"content": "Sent."}]))
    screen = Screen("run", "Ship", *slow)
    screen.until(r"box 3 \\x1b")
    Path("go").touch()
    screen.until("Thinking: So it left")
    screen.until("done · thread")
    assert "Sent." in screen.text and "box" not in screen.text and "So it left" not in screen.text
    assert exit_code(screen.child) == 0


def test_prune_deletes_idle_threads_and_lists_them(cli, shop, endpoint):
    endpoint.say("One", "Two", calls(("refund", {"order": "1", "amount": 1})))
    for words in (["-t", "a"], ["-t", "b", "--user", "bob"], ["-t", "waits"]):
        cli("run", "Go", *words, *shop)
    assert cli("prune", "--older-than", "30d", "--json").json == {"deleted": []}
    assert cli("prune", "--older-than", "0s", "--dry-run").out == "a\nb\n"
    assert cli("prune", "--older-than", "0 days", "--user", "bob").out == "b\n"
    assert "Deleted 1 thread in" in cli("prune", "--older-than", "0").err
    assert [one["thread"] for one in cli("threads", "--json").json] == ["waits"]


@pytest.mark.parametrize("age", ["30", "-1d", "1month", "6m", "soon", "", "9" * 20 + "w"])
def test_prune_guesses_at_no_age(cli, age):
    assert ((ran := cli("prune", f"--older-than={age}")).code, "takes a number" in ran.err) == (2, True)


@pytest.mark.integration
def test_at_a_terminal_prune_asks_first(cli, shop, endpoint):
    endpoint.say("One")
    cli("run", "Go", *shop)
    child = terminal("prune", "--older-than", "0")
    child.expect("Delete 1 thread for good")
    child.sendline("n")
    assert (exit_code(child), len(cli("threads", "--json").json)) == (1, 1)
