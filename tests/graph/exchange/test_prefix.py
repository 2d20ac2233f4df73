"""Each request begins with the one before it, byte for byte, so that providers' caches hit."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from support.desk import PNG, Desk, openai_model
from support.openai import Say, calls
from toolrig import Agent, ToolOutput, User, tool
from toolrig.graph.models.completions import Completions


def assert_grows(bodies):
    for earlier, later in pairwise(bodies):
        assert later.startswith(earlier.removesuffix(b"]}"))


def talk(new_desk):
    """Long results, images, repairs, faults, reminders, a pause, an edit and attachments, with several agents."""
    steps = [("report", {"topic": "long " * 10}), ("photo", {}), ("pay", '{"amount": "5", "to": {"b": 1.0, "a": 2},}')]
    new_desk().run(calls(*steps), calls(("nothing", {})), "", "Done.")
    pending = (
        new_desk().run(calls(("refund", {"amount": 3})), "Refunded.", prompt="退款", timezone="Asia/Tokyo").pending
    )
    new_desk().agent.resume("t", [pending[0].edit(amount=2)])
    desk = new_desk()
    for _ in range(5):
        desk.run("Seen.", attachments=[PNG, ("notes.txt", b"Some notes.")])


@pytest.mark.parametrize("way", ["name", "ChatOpenAI"])
def test_chat_completions(endpoint, way):
    talk(lambda: Desk("m-vision" if way == "name" else openai_model(way), endpoint, store="runs.db"))
    assert len(endpoint.bodies) == 11
    assert_grows(endpoint.bodies)


def test_a_call_that_waits_while_the_thread_goes_on(endpoint):
    agent = Agent("m", [tool(lambda order: "Refunded.", name="refund", requires_confirmation=True, approvers="boss")])
    endpoint.say(calls(("refund", {"order": "A"})), "It waits.", "It is done.", "Bye.")
    pending = agent.run("Refund", thread="t", user=User("c")).pending
    agent.run("Well?", thread="t", user=User("c"))
    agent.resume("t", [pending[0].edit(order="B")], user=User("b", ["boss"]))
    assert agent.run("Thanks", thread="t", user=User("c")).answer == "Bye."
    assert_grows(endpoint.bodies)


def test_a_tool_that_draws_over_its_earlier_image(endpoint):
    def draw(mark: str):
        """Draw."""
        Path("chart.png").write_bytes(PNG + mark.encode())
        return ToolOutput("Drawn.", [Path("chart.png")])

    for mark in "ab":
        endpoint.say(calls(("draw", {"mark": mark})), "Done.")
        Agent("m-vision", [tool(draw, read_only=True)]).run("Draw", thread="t")
    endpoint.say("Done.")
    Agent("m-vision", [tool(draw, read_only=True)]).run("Compare", thread="t")
    assert_grows(endpoint.bodies)


def test_a_client_that_sends_its_instructions_with_each_message(endpoint):
    graph, config = Desk("m").agent.graph, {"configurable": {"thread_id": "t"}}
    endpoint.say("One.", "Two.")
    for _ in "12":
        graph.invoke({"messages": [("system", "Be brief."), ("user", "Hi")]}, config)
    assert_grows(endpoint.bodies)


def test_a_small_models_instructions_stay_when_it_may_read_a_long_result(endpoint):
    chosen = [{"name": "report", "arguments": {"topic": "long " * 10}}, {"name": "answer_user"}]
    Desk("m", endpoint, small_model=True).run(*map(json.dumps, chosen), "Done.")
    first, second, _ = endpoint.requests
    assert second["messages"][:2] == first["messages"]
    assert ["read_result" in json.dumps(one["response_format"]) for one in (first, second)] == [False, True]


@pytest.mark.parametrize("name", ["m", "mistral-large"])
def test_each_message_is_converted_a_fixed_number_of_times(endpoint, monkeypatch, name):
    converted, encode = [], Completions.encode
    monkeypatch.setattr(Completions, "encode", lambda *args: converted.append(1) or encode(*args))
    desk, counts = Desk(name, endpoint), []
    for _ in range(20):
        converted.clear()
        desk.run(Say(calls=[("weather", {"city": "Oslo"})], fields={"reasoning_content": "Hm."}), "Sunny.")
        counts.append(len(converted))
    assert counts[-1] == counts[10] <= 8
    assert_grows(endpoint.bodies)


@pytest.mark.integration
def test_the_command_line_in_separate_processes(endpoint):
    Path("sales.csv").write_text("day,amount\n" + "".join(f"2026-01-{n % 28 + 1:02},{n}\n" for n in range(2000)))
    for seed in "123":
        endpoint.say(calls(("query_data", {"sql": "FROM 'sales.csv'"})), "Done.")
        command = [sys.executable, "-m", "toolrig", "run", "Show sales.csv", "--model", "m", "--thread", "t"]
        subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, check=True, stdin=subprocess.DEVNULL)
    assert len(endpoint.bodies) == 6
    assert_grows(endpoint.bodies)
