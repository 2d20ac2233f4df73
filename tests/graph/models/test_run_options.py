import asyncio
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, create_model, field_validator

from support.desk import Desk
from support.openai import calls
from toolrig import ConfigError


@pytest.fixture
def desk(endpoint):
    return Desk("m", endpoint)


@pytest.mark.parametrize(
    ("choice", "sent"), [("required", "required"), ("pay", {"type": "function", "function": {"name": "pay"}})]
)
def test_forcing_applies_to_the_first_step_only(desk, endpoint, choice, sent):
    desk.run(calls(("pay", {})), "Done.", tool_choice=choice)
    assert desk.goes_on()
    assert [request.get("tool_choice") for request in endpoint.requests] == [sent, None, None]


def test_with_tool_choice_none_a_call_that_comes_anyway_does_not_run(desk, endpoint):
    desk.run(calls(("weather", {"city": "Oslo"})), "Done.", tool_choice="none")
    assert desk.ran == [] and [request["tool_choice"] for request in endpoint.requests] == ["none", "none"]


def test_parallel_tool_calls_is_the_agents_unless_the_run_says_otherwise(endpoint):
    desk = Desk("m", endpoint, parallel_tool_calls=False)
    desk.run("1")
    desk.run("2", parallel_tool_calls=True)
    desk.run("3", tools=[])
    assert [request.get("parallel_tool_calls") for request in endpoint.requests] == [False, True, None]


def test_a_subset_holds_for_one_message_also_across_a_pause(desk, endpoint):
    run = desk.run(calls(("refund", {"amount": 1})), calls(("pay", {})), "Done.", tools=["refund"])
    desk.agent.resume("t", [run.pending[0].approve()])
    assert desk.ran == [-1] and endpoint.tool_names() == ["refund", "run_plan", "read_result"]
    assert desk.goes_on() and "pay" in endpoint.tool_names()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": ["nope"]}, "no tool named 'nope'"),
        ({"tool_choice": "nope"}, "no tool named 'nope'"),
        ({"tool_choice": "pay", "tools": ["weather"]}, "not among"),
        ({"timezone": "Beijing"}, "Asia/Shanghai"),
        ({"timezone": "Asia"}, "Asia/Shanghai"),
        ({"timezone": "/UTC"}, "Asia/Shanghai"),
        ({"output": "json"}, "pydantic model"),
        ({"prompt": " "}, "not empty"),
    ],
)
def test_a_wrong_option_is_refused_before_a_thread_starts(desk, options, words):
    with pytest.raises(ConfigError, match=words):
        desk.run(**options)
    assert desk.agent.threads() == []


def test_a_custom_system_prompt_keeps_the_rules(endpoint):
    Desk("m", endpoint, system_prompt="You are {Ada}.").run("Hi.")
    system = endpoint.requests[0]["messages"][0]["content"]
    assert system.startswith("You are {Ada}.\n") and "user's language" in system


@pytest.mark.parametrize(
    ("prompt", "chinese"), [("上个月的销售额是多少？", True), ("Is it raining in 北京 now?", False)]
)
def test_the_system_prompt_is_in_the_users_language(desk, endpoint, prompt, chinese):
    desk.run("Hi.", prompt=prompt)
    assert ("语言" in endpoint.requests[0]["messages"][0]["content"]) is chinese


def test_each_message_keeps_its_own_date_and_earlier_ones_never_change(desk, endpoint):
    east, west = "Pacific/Kiritimati", "Pacific/Pago_Pago"  # always on different days
    days = {zone: f"{datetime.now(ZoneInfo(zone)):%Y-%m-%d (%A)}, {zone}" for zone in (east, west)}
    for zone in (east, east, west, east):
        run = desk.run("Noted.", timezone=zone)
    system, *messages = last = endpoint.requests[-1]["messages"]
    said = [one["content"] for one in messages[::2]]
    assert f"{days[east]}, UTC+14:00" in system["content"]
    assert said[:2] == ["Go", "Go"] and days[west] in said[2] and days[east] in said[3]
    assert all(request["messages"] == last[: len(request["messages"])] for request in endpoint.requests)
    assert run.prompt == "Go"


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True)

    total: Decimal
    due: date

    @field_validator("total")
    @classmethod
    def positive(cls, total):
        assert total > 0, "must be positive"
        return total


GOOD, INVOICE = {"total": "19.99", "due": "2027-01-31"}, Invoice(total=Decimal("19.99"), due=date(2027, 1, 31))


@pytest.mark.parametrize(
    "replies",
    [
        [calls(("final_answer", GOOD))],
        [calls(("final_answer", {**GOOD, "total": "-1"})), calls(("final_answer", GOOD))],
        ["It is 19.99.", calls(("final_answer", GOOD))],
        ['```json\n{"total": 19.99, "due": "2027-01-31"}\n```'],
    ],
)
def test_a_typed_answer_is_a_valid_instance(desk, endpoint, replies):
    run = desk.run(*replies, output=Invoice)
    assert (run.status, run.answer, run.calls) == ("done", INVOICE, [])
    assert desk.goes_on() and "final_answer" not in endpoint.tool_names()


def test_a_model_that_never_gives_the_typed_answer_stops_the_run(desk):
    run = desk.run("No.", '{"total": 1}', "No.", output=Invoice)
    assert (run.status, run.reason, run.answer) == ("stopped", "no_answer", None)
    assert desk.goes_on()


def test_a_typed_answer_survives_a_pause_and_a_new_agent(endpoint):
    first, second = (Desk("m", endpoint, store="runs.db") for _ in "12")
    run = first.run(calls(("refund", {"amount": 1})), calls(("final_answer", GOOD)), output=Invoice)
    assert second.agent.resume("t", [run.pending[0].approve()]).answer == GOOD
    assert first.agent.get_run("t").answer == second.agent.get_run("t", output=Invoice).answer == INVOICE


async def test_classes_with_the_same_fields_are_not_mixed_up(desk, endpoint):
    endpoint.respond = calls(("final_answer", {"text": "x"}))
    classes = [create_model(name, text=str) for name in ("Question", "Answer")]
    runs = await asyncio.gather(*(desk.agent.arun("Go", output=one) for one in classes))
    assert [type(run.answer) for run in runs] == classes


def test_the_graph_gives_the_agents_typed_answer(endpoint):
    endpoint.say(calls(("final_answer", GOOD)))
    state = Desk("m", endpoint, output=Invoice).agent.graph.invoke({"messages": [("user", "Go")]})
    assert state["structured_response"] == GOOD
