# ruff: noqa: F811
import json
import random
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest

from support.cli import cli, paid, shop  # noqa: F401
from support.openai import Fail, calls
from toolrig import Agent, ConfigError, ModelAuthError, User, tool, tool_from_schema
from toolrig.evaluation import Case, evaluate, load_cases
from toolrig.testing import ScriptedModel, call

ran = []


@tool(read_only=True)
def weather(city: str, unit: Literal["C", "F"] = "C"):
    """Today's weather."""
    ran.append(city)


@tool(requires_confirmation=False, preview=lambda: ran.append("preview"))
def pay(amount: Decimal):
    """Pay a bill."""
    ran.append(amount)


def case(*expected, **fields):
    return Case(request="Go", calls=list(expected), **fields)


def passes(reply, *expected, **fields):
    return evaluate(ScriptedModel([reply]), [case(*expected, **fields)], [weather, pay]).passed == 1


def write(path, *records):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(map(json.dumps, records)))
    return path


def catalogue():
    filler = [tool_from_schema({"name": f"filler_{n}", "description": f"Go to room {n}."}, print) for n in range(30)]
    return [*filler, weather, tool(pay, pinned=True)]


def test_the_report_adds_up_and_no_tool_runs(endpoint):
    beijing = {"tool": "weather", "args": {"city": "北京"}}
    right, wrong, other = ("weather", {"city": "北京"}), ("weather", {"city": "上海"}), ("pay", {"amount": 5})
    endpoint.say(calls(right), calls(wrong), calls(other), "No idea", calls(other), "Hello", Fail(400))
    report = evaluate("m", [*[case(beijing)] * 4, *[case()] * 3], [weather, pay])
    assert (report.passed, report.tool_choice, report.argument_accuracy) == (2, 3 / 7, 0.5)
    assert (report.needless_calls, report.errors, report.input_tokens, report.output_tokens) == (1, 1, 60, 30)
    assert {(one.expected, one.called) for one in report.confusions} == {
        ("weather", "pay"),
        ("weather", None),
        (None, "pay"),
    }
    assert "上海" in report.outcomes[1].problems[0] and 0 < report.p50 <= report.p95
    assert ran == [] and list(Path().iterdir()) == []


@pytest.mark.parametrize("tools", [[weather, pay], catalogue()], ids=["few", "many"])
def test_the_request_is_the_one_that_the_agent_sends(endpoint, tools):
    endpoint.respond = "好的"
    Agent("m", tools, store=":memory:", system_prompt="Be brief.").run("今天的天气 weather 怎么样")
    evaluate("m", [Case(request="今天的天气 weather 怎么样", calls=[])], tools, system_prompt="Be brief.")
    assert endpoint.requests[0] == endpoint.requests[1]


def test_the_model_may_search_for_the_tool_first(endpoint):
    endpoint.say(calls(("search_tools", {"query": "weather"})), calls(("weather", {"city": "Oslo"})))
    report = evaluate("m", [case("weather")], catalogue())
    assert "weather" not in endpoint.tool_names(0) and "weather" in endpoint.tool_names(1)
    assert (report.passed, report.input_tokens, ran) == (1, 20, [])


def test_a_tool_that_the_user_may_not_use_is_not_offered(endpoint):
    tools = [weather, tool(pay, permissions="pay")]
    endpoint.respond = "Hello"
    for user in (None, User("u", {"pay"})):
        evaluate("m", [case()], tools, user=user)
    assert ["pay" in endpoint.tool_names(n) for n in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("reply", "args", "right"),
    [
        (call("weather", city="Oslo"), {"unit": "C"}, True),
        (call("weather", city="Oslo"), {"unit": "F"}, False),
        (call("weather", city="Oslo", unit="K"), {"city": "Oslo"}, False),
        (call("weather", city="Oslo", wind=True), {"city": "Oslo"}, False),
        (call("weather", city="北京市"), {"city": {"$regex": "^北京"}}, True),
        (call("weather", city="Oslo"), {"city": {"$any": ["Rome", "Bern"]}}, False),
        (call("pay", amount="5.00"), {"amount": 5}, True),
        (call("pay", amount=5.01), {"amount": 5}, False),
    ],
)
def test_arguments_must_be_valid_and_as_expected(reply, args, right):
    assert passes(reply, {"tool": reply["name"], "args": args}) is right


def test_calls_pair_up_in_any_order_but_only_once():
    oslo, rome = call("weather", city="Oslo"), call("weather", city="Rome")
    expected = "weather", {"tool": "weather", "args": {"city": "Oslo"}}
    assert [passes(reply, *expected) for reply in ([oslo, rome], [rome, oslo], [oslo], [oslo, rome, rome])] == [
        1,
        1,
        0,
        0,
    ]
    assert passes(oslo, "pay", alternatives=[["weather"]])


def test_a_plans_steps_count_as_calls():
    steps = [
        {"id": "a", "tool": "weather", "args": {"city": "Oslo"}},
        {"id": "b", "tool": "pay", "args": {"amount": "${a}"}},
    ]
    assert passes(call("run_plan", steps=steps), "weather", {"tool": "pay", "args": {"amount": 5}}) and ran == []


def test_a_wrong_key_ends_the_evaluation_early(endpoint):
    endpoint.respond = Fail(401)
    with pytest.raises(ModelAuthError):
        evaluate("m", [case()] * 20)
    assert len(endpoint.requests) == 3


def test_a_case_that_expects_an_unknown_tool_is_refused_before_any_request(endpoint):
    with pytest.raises(ConfigError, match="wether"):
        evaluate("m", [case(), case("wether")], [weather])
    assert endpoint.requests == []


def bfcl(id):
    properties = {
        "town": {"type": "string"},
        "rooms": {"type": "float"},
        "guest": {"type": "dict"},
        "note": {"type": "any"},
    }
    function = {"name": "inn.book", "description": "Book.", "parameters": {"type": "dict", "properties": properties}}
    question = [[{"role": "system", "content": "You work at an inn."}, {"role": "user", "content": "A room, please"}]]
    return {"id": id, "question": question, "function": [function]}


@pytest.mark.parametrize(
    ("args", "right"),
    [
        ({"town": "new york ny", "guest": {"age": 30}}, True),
        ({"town": "NYC", "rooms": 1, "guest": {"age": 30, "pet": False}}, True),
        ({"town": "NYC", "rooms": 2, "guest": {"age": 30}}, False),
        ({"town": "NYC", "guest": {"pet": False}}, False),
        ({"town": "NYC", "guest": {"age": 30}, "note": "extra"}, False),
        ({"guest": {"age": 30}}, False),
    ],
)
def test_bfcl_cases_are_scored_by_its_lists_of_right_values(endpoint, args, right):
    truth = {"town": ["New York, NY", "NYC"], "rooms": ["", 1.0], "guest": [{"age": [30], "pet": ["", False]}]}
    write("possible_answer/simple.json", {"id": "simple_0", "ground_truth": [{"inn.book": truth}]})
    endpoint.say(calls(("inn_book", args)))
    assert evaluate("m", load_cases(write("simple.json", bfcl("simple_0"))), [weather]).passed == right
    assert endpoint.tool_names() == ["inn_book", "run_plan", "read_result"]
    assert "You work at an inn." in endpoint.requests[0]["messages"][0]["content"]


def test_bfcls_relevance_cases_need_no_answers(endpoint):
    endpoint.respond = calls(("inn_book", {}))
    report = evaluate(
        "m", load_cases(write("cases.json", bfcl("live_relevance_0"), bfcl("irrelevance_0"))), concurrency=2
    )
    assert [not one.problems for one in report.outcomes] == [True, False]


@pytest.mark.parametrize(
    ("record", "problem"),
    [
        ({"request": "Hi"}, "line 1: calls"),
        ({"request": "Hi", "calls": [{"tool": "a", "arg": {}}]}, r"calls\.0\.arg"),
        ({"request": "Hi", "calls": [{"tool": "a", "args": {"b": {"$regex": "("}}}]}, "no regular expression"),
        (bfcl("simple_0"), "--answers"),
        ({"id": "multi_turn_0", "question": [[], []]}, "multi-turn"),
        (7, "an object"),
    ],
)
def test_a_bad_case_is_named(record, problem):
    with pytest.raises(ConfigError, match=problem):
        load_cases(write("cases.jsonl", record))


def test_a_damaged_file_loads_or_gives_a_config_error():
    chance, loaded = random.Random(8), []
    records = [
        {**bfcl("a"), "ground_truth": [{"inn.book": {}}]},
        {"request": "Hi", "calls": [{"tool": "a", "args": {}}]},
    ]

    def damage(value):
        if chance.random() < 0.08:
            return chance.choice([None, 1, "", [], {}, [[]], {"$any": 1}])
        if isinstance(value, dict):
            return {key: damage(item) for key, item in value.items()}
        return [damage(item) for item in value] if isinstance(value, list) else value

    for _ in range(600):
        record = damage(chance.choice(records))
        write("possible_answer/cases.json", {"id": damage("a")})
        try:
            loaded += load_cases(write("cases.json", record))
        except ConfigError as error:
            assert "cases.json" in str(error)
    assert 50 < len(loaded) < 550


def test_the_shipped_cases_cover_every_default_tool_and_its_real_parameters(cli):
    parameters = {one["name"]: one["parameters"]["properties"] for one in cli("tools", "--json").json}
    for language in ("en", "zh"):
        own = [one for one in load_cases() if one.id.startswith(language)]
        expected = [call for one in own for calls in (one.calls, *one.alternatives) for call in calls]
        assert {call.tool for call in expected} == parameters.keys()
        assert all(call.args.keys() <= parameters[call.tool].keys() for call in expected)


def test_the_command_fails_under_its_threshold(cli, shop, endpoint):
    write(
        "cases.jsonl", {"request": "Refund 17", "calls": ["refund"]}, {"id": "greeting", "request": "Hi", "calls": []}
    )
    endpoint.respond = calls(("refund", {"order": "17", "amount": 5}))
    enough, short = (
        cli("eval", "cases.jsonl", "--fail-under", 0.5, "--json", *shop),
        cli("eval", "cases.jsonl", "--fail-under", 0.6, *shop),
    )
    assert (enough.code, enough.json["pass_rate"], short.code, paid()) == (0, 0.5, 1, "")
    assert "greeting" in short.out and "refund was called needlessly" in short.out
