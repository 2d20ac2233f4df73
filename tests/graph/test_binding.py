from itertools import pairwise

import pytest
from pydantic import BaseModel

from support.openai import Fail, calls
from toolrig import Agent, User, tool_from_schema
from toolrig.testing import ScriptedModel


def topic(number):
    return f"topic{chr(97 + number // 10)}{chr(97 + number % 10)}x"


def catalogue(size):
    """Tools in groups of ten, each found by its group's `topic`."""
    return [
        tool_from_schema({"name": f"t{n}", "description": topic(n // 10)}, lambda: "ran", read_only=True)
        for n in range(size)
    ]


def group(number):
    return {f"t{n}" for n in range(number * 10, number * 10 + 10)}


def test_twenty_tools_are_all_bound(endpoint):
    endpoint.say("Hi.")
    Agent("m", catalogue(20)).run(topic(0))
    assert set(endpoint.tool_names()) == group(0) | group(1) | {"run_plan", "read_result"}


def test_with_more_only_pinned_tools_matches_and_search_are_bound(endpoint):
    endpoint.say("Hi.")
    Agent("m", catalogue(21), policies={"t20": {"pinned": True}}).run(topic(1))
    assert set(endpoint.tool_names()) == group(1) | {"t20", "search_tools", "run_plan", "read_result"}


def test_the_list_only_grows_through_searches_turns_and_new_agents(endpoint):
    endpoint.say(calls(("search_tools", {"query": topic(3)})), calls(("t30", {})), "Done.", "Done.")
    assert Agent("m", catalogue(50)).run(topic(4), thread="t").calls[1].value == "ran"
    Agent("m", catalogue(50)).run(f"再看 {topic(0)} 的情况", thread="t")
    first, searched, called, last = (request["tools"] for request in endpoint.requests)
    assert first == searched[:13] and searched == called == last[:21] and len(last) == 31
    assert "t30" in endpoint.tool_names(1) and group(0) < set(endpoint.tool_names())
    assert len({request["messages"][0]["content"] for request in endpoint.requests}) == 1


class Answer(BaseModel):
    text: str


def test_a_long_thread_stays_within_the_limit_and_seldom_changes_its_prefix(endpoint):
    searches = [calls(("search_tools", {"query": topic(n)})) for n in [*range(1, 30), 1]]
    endpoint.say(*searches, calls(("final_answer", {"text": "Done."})))
    agent = Agent("m", catalogue(300), policies={"t29?": {"pinned": True}}, max_steps=40)
    assert agent.run(topic(0), output=Answer).status == "done"
    lists = [endpoint.tool_names(n) for n in range(31)]
    assert all(len(names) <= 128 and {"final_answer", "search_tools", "t290"} < set(names) for names in lists)
    assert all(group(n) & set(names) for n, names in zip([*range(30), 1], lists, strict=True))
    assert sum(new[: len(old)] != old for old, new in pairwise(lists)) <= 3


def test_a_forced_tool_is_bound_though_it_does_not_match(endpoint):
    endpoint.say(calls(("t40", {})), "Done.")
    Agent("m", catalogue(50)).run(topic(0), tool_choice="t40")
    assert "t40" in endpoint.tool_names(0) and endpoint.requests[0]["tool_choice"]["function"]["name"] == "t40"


def test_tools_that_the_user_may_not_use_are_neither_bound_nor_found(endpoint):
    endpoint.say(calls(("search_tools", {"query": topic(4)})), "Done.")
    Agent("m", catalogue(50), policies={"t4?": {"permissions": ["admin"]}}).run(topic(4), user=User("u"))
    assert not group(4) & set(endpoint.tool_names()) and "No tool matches" in endpoint.results()[0]


@pytest.mark.parametrize(
    ("reply", "bound"),
    [
        ('```json\n["t12", "t17", "t49"]\n```', {"t12", "t17"}),
        ("I cannot choose.", group(1)),
        ('["invented"]', group(1)),
        (Fail(500), group(1)),
    ],
)
def test_a_picker_narrows_the_candidates_and_a_bad_reply_leaves_the_ranking(endpoint, reply, bound):
    endpoint.say(reply, "Done.")
    Agent("m", catalogue(50), tool_picker="small").run(topic(1))
    assert set(endpoint.tool_names()) == bound | {"search_tools", "run_plan", "read_result"}


def test_the_pickers_reply_is_not_streamed_to_the_user():
    agent = Agent(ScriptedModel(["Done."]), catalogue(50), tool_picker=ScriptedModel(['["t12"]']))
    stream = agent.graph.stream({"messages": [("user", topic(1))]}, stream_mode="messages")
    assert "".join(message.text for message, _ in stream) == "Done."
