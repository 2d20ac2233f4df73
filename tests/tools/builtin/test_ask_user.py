import json
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from support.hosts import HOSTS
from toolrig import Agent, DecisionError, Registry, User, tool, toolkits
from toolrig.testing import ScriptedModel, call

CUSTOMER, MANAGER = User("c1"), User("m1", {"refunds"})
ASK = call("ask_user", question="Which size?", choices=["S", " M ", "", "S"])
QUESTION = "Total amount by month in sales.csv?"
TOTAL = {"table": "sales.csv", "measure": "amount", "group_by": "month"}


def make(*script, tools=(), **options):
    return Agent(ScriptedModel(script, by_history=True), [toolkits.ask_user(), tools], store="runs.db", **options)


def config(user=None):
    return {"configurable": {"thread_id": "t", "user": user}}


def test_the_run_waits_for_an_answer_from_a_person_and_any_process():
    (pending,) = make(ASK, approve=lambda pending: True).run("A hat", thread="t").pending
    assert (pending.reason, pending.message, pending.choices) == ("question", "Which size?", ["S", "M"])
    assert str(pending) == "Which size?\n1. S\n2. M"
    with pytest.raises(DecisionError):
        make().resume("t", [pending.edit(question="Why?")])
    run = make(ASK, "Noted.").resume("t", [pending.answer("特大号").model_dump_json()])
    assert (run.calls[0].text, run.answer) == ("特大号", "Noted.")


def test_a_message_can_take_the_place_of_an_answer():
    make(ASK).run("A hat", thread="t")
    assert ((run := make(ASK, "Noted.").run("M", thread="t")).answer, run.pending) == ("Noted.", [])


def test_a_sub_agents_question_passes_up():
    agent = make(call("hats", task="Sell"), "Sold.", tools=make(ASK, lambda m: m[-1].text).as_tool("hats", "Sells."))
    run = agent.run("A hat")
    assert agent.resume(run.thread, [run.pending[0].answer("M")]).calls[0].value == "M"


def test_what_is_shown_is_safe_and_what_cannot_be_asked_is_refused():
    registry = Registry(toolkits.ask_user())
    shown = registry.call(
        "ask_user", {"question": "a\x1b[2K", "choices": ["b\u202e\n2. c"]}, ask=lambda p: p.answer(str(p))
    )
    assert shown.value == "a\\x1b[2K\n1. b\\u202e 2. c"
    for args in ({"question": " "}, {"question": "Which?", "choices": [*map(str, range(21))]}):
        assert registry.call("ask_user", args).error.kind == "argument"
    assert registry.call("ask_user", {"question": "Which?"}).error.kind == "approval_required"


@pytest.mark.parametrize("answer", [{"decisions": [{"type": "respond", "message": "M"}]}, "M"])
@pytest.mark.parametrize("host", ["own", *HOSTS])
def test_a_langgraph_client_responds(host, answer):
    model = ScriptedModel([ASK, "Noted."])
    graph = make(ASK, "Noted.").graph if host == "own" else HOSTS[host](model, toolkits.ask_user(), InMemorySaver())
    asked = graph.invoke({"messages": "A hat"}, config())["__interrupt__"][0].value
    assert asked["review_configs"] == [{"action_name": "ask_user", "allowed_decisions": ["respond", "reject"]}]
    assert asked["action_requests"][0]["description"] == "Which size?\n\n1. S\n2. M"
    again = graph.invoke(Command(resume={"decisions": [{"type": "respond"}]}), config())["__interrupt__"][0].value
    assert "message" in again["error"]
    assert [one.text for one in graph.invoke(Command(resume=answer), config())["messages"][-2:]] == ["M", "Noted."]


def test_a_response_approves_nothing():
    graph = make(call("pay"), tools=tool(lambda: 1 / 0, name="pay", requires_confirmation=True)).graph
    graph.invoke({"messages": "Pay"}, config())
    state = graph.invoke(Command(resume={"decisions": [{"type": "respond", "message": "Yes"}]}), config())
    assert "takes no answer" in state["__interrupt__"][0].value["error"]


@pytest.mark.parametrize("asks", [ASK, call("own")])
def test_a_client_is_asked_and_a_manager_decides_while_both_wait(asks):
    tools = [
        tool(lambda: "paid", name="refund", approvers="refunds"),
        tool(lambda: interrupt("Which size?"), name="own", read_only=True),
    ]
    agent = make(call("refund"), asks, "Noted.", tools=tools)
    (refund,) = agent.run("Refund", thread="t", user=CUSTOMER).pending
    asked = agent.graph.invoke({"messages": "A hat"}, config(CUSTOMER))["__interrupt__"][0].value
    assert ("Which size?" in str(asked), refund.id in str(asked)) == (True, False)
    agent.graph.invoke(Command(resume={"decisions": [refund.approve().model_dump()]}), config(MANAGER))
    agent.graph.invoke(Command(resume="M"), config(CUSTOMER))
    run = agent.get_run("t", user=CUSTOMER)
    assert ([one.value for one in run.calls], run.answer) == (["M", "paid"], "Noted.")


@pytest.fixture
def data():
    Path("sales.csv").write_text("date,amount\n01/02/2026,10\n03/02/2026,20\n04/03/2026,5\n")
    return toolkits.data(".")


def test_an_ambiguous_date_column_leads_to_the_question_where_that_can_be_asked(data):
    analyse, ask = call("analyse_data", **TOTAL), call("ask_user", question="Day first?")
    agent = make(analyse, ask, call("analyse_data", **TOTAL, formats={"date": "day_first"}), "Done.", tools=data)
    run = agent.run("Sales by month in sales.csv")
    assert ("ambiguous" in run.calls[0].text, "call ask_user" in run.calls[0].text) == (True, True)
    assert "2026-02" in agent.resume(run.thread, [run.pending[0].answer("Yes")]).calls[2].text
    assert "ask_user" not in Registry(data).call("analyse_data", TOTAL).text


def small(endpoint, *tools):
    """An agent whose model takes the first thing that it is offered, and the names in each offer."""

    def respond(request):
        if "response_format" not in request:
            return "Done."
        schema = json.dumps(request["response_format"])
        offers.append(
            [name for name in ("formats", "analyse_data", "ask_user", "answer_user") if f'"{name}"' in schema]
        )
        if offers[-1][0] == "formats":
            return json.dumps({"name": "analyse_data", "arguments": {"formats": {"date": "day_first"}}})
        if "answer_user" in offers[-1]:
            return '{"name": "answer_user"}'
        arguments = TOTAL if offers[-1][0] == "analyse_data" else {"question": "Day first?"}
        return json.dumps({"name": offers[-1][0], "arguments": arguments})

    offers, endpoint.respond = [], respond
    return Agent("qwen3:1.7b", tools, store=":memory:"), offers


def test_a_small_model_has_no_choice_but_to_ask_and_then_to_use_the_answer_from_then_on(data, endpoint):
    agent, offers = small(endpoint, data, toolkits.ask_user())
    (pending,) = agent.run(QUESTION, thread="t").pending
    assert offers[-1] == ["ask_user"]
    assert agent.resume("t", [pending.answer("Yes")]).calls[-1].ok
    assert ["formats", "analyse_data"] in offers
    run = agent.run(QUESTION, thread="t")
    assert (run.pending, run.calls[-1].ok, run.calls[-1].args["formats"]) == ([], True, {"date": "day_first"})


@pytest.mark.parametrize("words", ["The day comes first.", "Dates are DD/MM/YYYY.", "日在前"])
def test_a_small_model_uses_what_the_message_says_of_the_dates(words, data, endpoint):
    agent, _ = small(endpoint, data, toolkits.ask_user())
    assert agent.run(f"{QUESTION} {words}").calls[-1].ok


def test_with_no_way_to_ask_a_small_model_cannot_guess_until_the_user_has_replied(data, endpoint):
    agent, offers = small(endpoint, data)
    assert not any(one.ok for one in agent.run(QUESTION, thread="t").calls)
    assert "formats" not in str(offers)
    assert agent.run(f"They are British. {QUESTION}", thread="t").calls[-1].ok
