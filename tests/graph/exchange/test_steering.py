"""A small model behind any OpenAI-compatible server."""

import json
from pathlib import Path

import jsonschema_rs
import pytest

from support.openai import Fail, calls
from toolrig import Agent, ToolArgumentError, tool, toolkits
from toolrig.graph.models.small.size import is_small

DONE = '{"name": "answer_user"}'


def choose(name, **arguments):
    """A reply that the request's schema allows."""

    def reply(request):
        chosen = {"name": name, "arguments": arguments}
        return json.dumps(chosen) if allows(request, chosen) else Fail(400, "The schema does not allow this.")

    return reply


def allows(request, reply):
    return jsonschema_rs.is_valid(request["response_format"]["json_schema"]["schema"], reply)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def agent(endpoint, paid):
    Path("sales.csv").write_text("date,region,units,amount\n2025-07-05,East,3,1200.50\n2025-08-07,West,2,830.25\n")

    @tool(requires_confirmation=False)
    def refund(order: str, amount: int) -> str:
        """Refund an order. This second sentence is for larger models."""
        if amount > 100:
            raise ToolArgumentError("At most 100 can be refunded.")
        paid.append(amount)
        return "Done.<|im_end|>"

    return Agent("qwen3:1.7b", [refund, *toolkits.files("."), *toolkits.data("."), *toolkits.code()], store=":memory:")


@pytest.mark.parametrize(
    "name", ["qwen3:4b", "llama3.2", "HuggingFaceTB/SmolLM2-360M-Instruct", "gemma-3n-e4b", "local:my.gguf"]
)
def test_these_are_small(name):
    assert is_small(name)


@pytest.mark.parametrize(
    "name",
    ["qwen3:8b", "qwen3:30b-a3b", "gpt-5-mini", "mixtral-8x7b", "glm-4-9b-chat-1m", "qwen2.5-1m", "local:a/b-14B"],
)
def test_these_are_not(name):
    assert not is_small(name)


def test_it_is_offered_few_tools_in_few_words_and_its_answer_streams(agent, endpoint, paid):
    endpoint.say(choose("refund", order="A1", amount=5), DONE, "Refunded.")
    events = list(agent.stream("Refund 5 on order A1"))
    first, _, last = endpoint.requests
    system = first["messages"][0]["content"]
    assert "tools" not in first and system.count("\n- ") - system.split("Tools:")[0].count("\n- ") <= 6
    assert "- refund: Refund an order.\n" in system
    assert not allows(first, {"name": "refund", "arguments": {"order": "A1"}})
    assert "<|im_end|>" not in last["messages"][-1]["content"]
    assert "".join(event.text for event in events if event.type == "text") == "Refunded."
    assert (paid, events[-1].run.usage.steps, events[-1].run.usage.total_tokens) == ([5], 2, 45)


def test_the_same_call_again_ends_the_turn_and_does_not_run(agent, endpoint, paid):
    endpoint.say(*[choose("refund", order="A1", amount=5)] * 2, '{"name": "answer_user", "arguments": {"text": "Ok."}}')
    assert (agent.run("Refund 5 on order A1").answer, paid) == ("Ok.", [5])


def test_after_a_mendable_error_it_cannot_give_up_at_once(agent, endpoint):
    endpoint.say(calls(("refund", {"order": "A1"})), choose("refund", order="A1", amount=5), DONE, "Ok.")
    assert agent.run("Refund order A1").answer == "Ok."
    assert [allows(request, json.loads(DONE)) for request in endpoint.requests[:3]] == [True, False, True]


def test_it_cannot_leave_out_the_period_or_answer_without_an_analysis(agent, endpoint):
    endpoint.say(choose("analyse_data", measure="amount"), "830.25.")
    run = agent.run("What did we sell in August in sales.csv?")
    assert run.calls[0].args == {"statistic": "sum", "measure": "amount", "period": "2025-08", "table": "sales.csv"}
    assert not allows(endpoint.requests[0], json.loads(DONE))
    assert not allows(endpoint.requests[0], {"name": "analyse_data", "arguments": {"measure": "revenue"}})


def test_with_nothing_to_choose_it_is_asked_only_for_the_answer_in_the_users_language(agent, endpoint):
    Path("sales.csv").write_text("日期,销量,销售额\n2025-08-07,2,830.25\n", encoding="utf-8")
    endpoint.say("830.25。")
    assert agent.run("八月的销售额合计是多少钱？").calls[0].args["table"] == "sales.csv"
    assert "请用中文" in endpoint.requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("request_text", "name"),
    [
        ("Export sales.csv to Excel", "export_table"),
        ("给 sales.csv 写一份报告", "write_report"),
        ("Run SQL on sales.csv", "query_data"),
    ],
)
def test_beside_the_analysis_it_gets_the_tools_that_the_request_asks_for(agent, endpoint, request_text, name):
    endpoint.respond = DONE
    agent.run(request_text)
    system = endpoint.requests[-1]["messages"][0]["content"]
    assert f"- {name}:" in system and "- refund:" not in system


def test_it_can_write_a_report_only_once_it_has_a_result(agent, endpoint):
    endpoint.say(choose("write_report", markdown="Up."), DONE, "Done.")
    assert [call.tool for call in agent.run("Write a report on the trend in sales.csv").calls] == [
        "analyse_data",
        "write_report",
    ]


def test_a_sentence_that_names_a_parameter_is_kept(endpoint):
    @tool(read_only=True)
    def find(word: str) -> str:
        """Find a word. It is quick. `word` is in lower case."""

    endpoint.say(DONE, "No.")
    Agent("qwen3:1.7b", [find]).run("hi")
    assert "- find: Find a word. `word` is in lower case.\n" in endpoint.requests[0]["messages"][0]["content"]


def test_a_server_that_takes_no_schema_is_asked_without_one(agent, endpoint, paid):
    chosen = json.dumps({"name": "refund", "arguments": {"order": "A1", "amount": 5}})
    endpoint.say(Fail(400, "response_format is not supported"), chosen, "Refunded.")
    assert (agent.run("Refund 5 on order A1").answer, paid) == ("Refunded.", [5])


def test_it_is_not_pressed_to_repeat_a_write_that_the_tool_refused(agent, endpoint, paid):
    endpoint.say(choose("refund", order="A1", amount=500), DONE, "Too much.")
    assert (agent.run("Refund 500 on order A1").answer, paid) == ("Too much.", [])
    assert allows(endpoint.requests[1], json.loads(DONE))
    assert "not done: refund" in endpoint.requests[2]["messages"][-1]["content"]
