"""What a stream tells of besides the answer: the model's reasoning, and a tool's progress."""

import asyncio
import json
import random
import threading

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.prebuilt import ToolRuntime

from support.hosts import HOSTS
from support.openai import Say, calls
from toolrig import Agent, CallContext, Registry, register_secret, tool
from toolrig.display.live import BOARD, Board
from toolrig.graph.models.text_calls import TextFilter
from toolrig.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
THOUGHTS = {
    "reasoning_content": [{"reasoning_content": "先想"}, {"reasoning_content": "一想"}],
    "two fields": [{"reasoning": one, "reasoning_details": [{"type": "t", "text": one}]} for one in ("先想", "一想")],
    "details": [{"reasoning_details": [{"type": "s", "summary": one}]} for one in ("先想", "一想")],
    "tags": [{"content": one} for one in ("<thi", "nk>先想", "一想</th", "ink>")],
}


def custom(graph):
    return list(graph.stream({"messages": "Go"}, CONFIG, stream_mode="custom"))


def said(events, kind):
    return [event.text for event in events if event.type == kind]


@pytest.mark.parametrize("form", THOUGHTS)
def test_reasoning_streams_apart_from_the_answer(endpoint, form):
    endpoint.say(*[Say(deltas=[*THOUGHTS[form], {"content": "好"}]) for _ in range(2)])
    events = list(Agent("m").stream("hi"))
    assert [event.to_dict() for event in events[:-1]] == [
        {"type": "reasoning", "text": "先想"},
        {"type": "reasoning", "text": "一想"},
        {"type": "text", "text": "好"},
    ]
    chunks = [
        one for one, _ in Agent("m").graph.stream({"messages": "hi"}, stream_mode="messages") if one.type != "human"
    ]
    blocks = [block for chunk in chunks for block in chunk.content_blocks]
    assert [one["reasoning"] for one in blocks if one["type"] == "reasoning"] == ["先想", "一想"]
    assert "".join(chunk.text for chunk in chunks) == events[-1].run.answer == "好"


@pytest.mark.parametrize(
    "reply",
    [
        AIMessage([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Yes."}]),
        AIMessage("Yes.", additional_kwargs={"reasoning_content": "Hm."}),
    ],
)
def test_a_langchain_models_reasoning_streams_too(reply):
    events = list(Agent(ScriptedModel([reply])).stream("hi"))
    assert (said(events, "reasoning"), said(events, "text")) == (["Hm."], ["Yes."])


def test_a_reply_that_a_hook_checks_shows_no_reasoning(endpoint):
    class Guard:
        def after_model(self, reply):
            return "No."

    endpoint.say(Say(deltas=[{"reasoning_content": "The code is 7"}, {"content": "7"}]))
    assert [event.type for event in Agent("m", hooks=[Guard()]).stream("hi")] == ["text", "end"]


def test_thoughts_in_tags_come_out_whole_however_they_are_cut():
    chance, thought = random.Random(3), "if a < b </th then <think> 好 </thin"
    whole = f"<think>{thought}</think>Answer"
    for _ in range(300):
        shown, thoughts, cuts = [], [], sorted(chance.sample(range(len(whole)), chance.randrange(20)))
        take = TextFilter(shown.append, thoughts.append)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            take(whole[start:end])
        assert ("".join(thoughts), "".join(shown)) == (thought, "Answer")


def count(ctx: CallContext):
    ctx.progress("1 of 2")
    helper = threading.Thread(target=ctx.progress, args=[{"done": 2}])
    helper.start()
    helper.join()
    return "counted"


async def count_async(ctx: CallContext):
    return count(ctx)


def count_with_runtime(runtime: ToolRuntime):
    runtime.stream_writer("1 of 2")
    get_stream_writer()({"done": 2})
    return "counted"


def in_a_closure():
    """An isolated tool's process cannot import this module."""

    def count(ctx: CallContext):
        ctx.progress("1 of 2")
        ctx.progress({"done": 2})

    return count


def scripted(one, **options):
    return Agent(ScriptedModel([call("count"), "ok"], by_history=True), [tool(one, name="count", **options)])


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (count, {}),
        (count_async, {"read_only": True}),
        (count_with_runtime, {}),
        pytest.param(in_a_closure(), {"isolate": True}, marks=pytest.mark.integration),
    ],
)
def test_progress_comes_between_a_calls_start_and_its_end(body, options):
    events = list(scripted(body, **options).stream("Go"))
    assert [event.type for event in events] == ["call_start", "progress", "progress", "call_end", "text", "end"]
    assert said(events, "progress") == ["1 of 2", '{"done":2}'] and len({one.call.id for one in events[:4]}) == 1
    assert json.loads(json.dumps(events[1].to_dict())).keys() == {"type", "call", "text"}
    assert "1 of 2" not in str(events[-1].run.messages)


def test_progress_arrives_while_the_tool_runs_and_holds_no_secret():
    seen = threading.Event()
    register_secret("progress-secret-1")

    def slow(ctx: CallContext):
        ctx.progress("progress-secret-1 for a@example.com " + "x" * 5000)
        return seen.wait(20)

    for event in scripted(slow, mask=True).stream("Go"):
        if event.type == "progress":
            assert "secret-1" not in event.text and "a@example" not in event.text and len(event.text) == 2000
            seen.set()
    assert event.run.calls[0].value is True


def test_a_call_that_has_ended_reports_nothing_more():
    kept = []

    def answer(messages):
        kept[0].progress("late")
        return "ok"

    def keep(ctx: CallContext):
        kept.append(ctx)

    assert said(Agent(ScriptedModel([call("keep"), answer]), [keep]).stream("Go"), "progress") == []


async def test_a_notebook_shows_progress_and_reasoning_as_text_while_they_last(endpoint):
    shown = []

    async def slow(ctx: CallContext):
        ctx.progress("<b>half</b>")
        while "slow: &lt;b&gt;half" not in "".join(shown):
            await asyncio.sleep(0.01)

    endpoint.say(calls(("slow", {})), Say(deltas=[{"reasoning_content": "<i>so"}, 0.7, {"content": "ok"}]))
    BOARD.set(Board(shown.append))
    assert (await Agent("m", [slow]).arun("Go")).calls[0].ok
    assert "Thinking: &lt;i&gt;so" in "".join(shown) and shown[-1] == ""


def test_progress_with_nobody_to_hear_it_is_harmless():
    assert (Registry([count]).call("count").value, scripted(count).run("Go").answer) == ("counted", "ok")


def test_a_sub_agents_progress_has_the_id_of_its_call():
    agent = Agent(ScriptedModel([call("sub", task="x"), "ok"], by_history=True), [scripted(count).as_tool("sub", "S.")])
    events = list(agent.stream("Go"))
    assert [(one.type, one.call.id) for one in events[1:4]] == [
        (kind, events[1].call.id) for kind in ("call_start", "progress", "progress")
    ]
    assert [one["text"] for one in custom(agent.graph)] == said(events, "progress")


@pytest.mark.parametrize("host", ["Agent", "Middleware", "ToolNode"])
def test_langgraphs_custom_stream_has_progress(host):
    script = ScriptedModel([{**call("count"), "id": "c1"}, "ok"])
    graph = Agent(script, [count]).graph if host == "Agent" else HOSTS[host](script, [tool(count)], InMemorySaver())
    first, _ = custom(graph)
    assert first == {"type": "progress", "id": "c1", "tool": "count", "text": "1 of 2"}


def test_what_a_tool_writes_to_langgraphs_stream_reaches_it_unchanged():
    assert custom(scripted(count_with_runtime).graph) == ["1 of 2", {"done": 2}]
