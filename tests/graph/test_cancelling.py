"""Stopping a run, and what becomes of the calls that it had started."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from support.hosts import HOSTS
from support.openai import Say
from toolrig import (
    Agent,
    Registry,
    RunCancelledError,
    Store,
    ThreadAccessError,
    ThreadNotFoundError,
    User,
    server_graph,
    tool,
)
from toolrig.testing import ScriptedModel, call
from toolrig.tools.pipeline import claim
from toolrig.tools.pipeline.execution import wait_for_writes
from toolrig.tools.store import stops
from toolrig.tools.threads import session

CONFIG = {"configurable": {"thread_id": "t"}}


@pytest.fixture(autouse=True)
def no_lingering(monkeypatch):
    monkeypatch.setattr(session, "LINGER_SECONDS", 0)


class Shop:
    """`ship` and `look` each stop half way, until the file "go" exists."""

    def __init__(self, store):
        self.store, self.log, self.go = store, Path("log").absolute(), Path("go").absolute()
        self.log.touch()

    def tools(self, kind="async", **options):
        log, go = self.log, self.go

        def note(line):
            with log.open("a") as file:
                print(line, file=file)

        async def halves(first, second):
            note(first)
            while not go.exists():
                await asyncio.sleep(0.01)
            note(second)
            return second

        async def ship(order: str):
            return await halves("charged", "shipped")

        async def look():
            return await halves("looking", "looked")

        body = ship if kind == "async" else lambda order: asyncio.run(ship(order))
        return [
            tool(body, name="ship", read_only=False, isolate=kind == "isolated", **options),
            tool(look, read_only=True),
        ]

    def agent(self, *script, kind="async", **options):
        return Agent(ScriptedModel(script, by_history=True), self.tools(kind, **options), store=self.store)

    def delegating(self, *script):
        sub = Agent(ScriptedModel([*script, "Sent."], by_history=True), self.tools(), store=":memory:")
        model = ScriptedModel([call("sub", task="x"), "ok"], by_history=True)
        return Agent(model, [sub.as_tool("sub", "Ships.")], store=self.store)

    @property
    def done(self):
        return self.log.read_text().split()

    async def until(self, line):
        async with asyncio.timeout(60):
            while line not in self.done:
                await asyncio.sleep(0.005)

    def go_on_soon(self):
        threading.Timer(0.15, self.go.touch).start()


@pytest.fixture
def shop(store):
    yield (shop := Shop(store))
    shop.go.touch()


SHIP = call("ship", order="a")


def told(agent):
    return [one.text for one in agent.config.models[0]._model.requests[-1]["messages"] if one.type == "tool"]


async def test_cancel_stops_a_read_and_the_run_can_be_resumed(shop):
    agent = shop.agent(call("look"), "ok")
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await shop.until("looking")
    assert await shop.agent().acancel("t") is True
    assert ((run := await agent.aget_run("t")).status, run.reason, run.calls) == ("stopped", "cancelled", [])
    assert (await running, running.cancelling(), await agent.acancel("t")) == (run, 0, False)
    shop.go.touch()
    assert ((run := await agent.aresume("t")).answer, run.reason) == ("ok", None)
    assert shop.done == ["looking", "looking", "looked"]


def test_a_request_in_the_store_stops_a_slow_model(store, endpoint, monkeypatch):
    monkeypatch.setattr(stops.Stop, "of", lambda thread: None)  # as if it ran in another process
    endpoint.say(Say(deltas=[{"content": "One"}, 100]), "Whole.")
    events = Agent("m", store=store).stream("hi", thread="t")
    assert next(events).text == "One"
    assert Agent("m", store=store).cancel("t")
    assert [(event.type, event.run.reason) for event in events] == [("end", "cancelled")]
    assert Agent("m", store=store).run("Never mind", thread="t").answer == "Whole."


async def test_cancel_may_be_called_on_the_runs_own_loop_and_holds_for_that_run_alone(shop):
    agent = shop.agent(call("look"), "ok")
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await shop.until("looking")
    assert agent.cancel("t")
    threading.Timer(3 * stops.LOOK_SECONDS, shop.go.touch).start()
    assert ((await agent.aresume("t")).answer, (await running).reason) == ("ok", "cancelled")


async def test_only_those_whom_a_thread_is_open_to_can_cancel(shop):
    agent, alice = shop.agent(call("look"), "ok"), User("alice")
    running = asyncio.create_task(agent.arun("Go", thread="t", user=alice))
    await shop.until("looking")
    for other in (None, User("bob")):
        with pytest.raises(ThreadAccessError):
            await agent.acancel("t", user=other)
    with pytest.raises(ThreadNotFoundError):
        agent.cancel("none")
    assert (await agent.aget_run("t", user=alice)).status == "running"
    assert await agent.acancel("t", user=alice) and (await running).reason == "cancelled"


def test_cancel_leaves_a_call_that_waits_as_it_is(shop):
    agent = shop.agent(SHIP, "ok", requires_confirmation=True)
    run = agent.run("Go", thread="t")
    assert (agent.cancel("t"), agent.get_run("t")) == (False, run)


def test_a_quick_run_never_looks_for_a_request_to_stop(monkeypatch):
    monkeypatch.setattr(stops, "LOOK_SECONDS", 60)
    agent, queries = Agent(ScriptedModel([call("one")] * 5 + ["ok"]), [tool(lambda: 1, name="one", read_only=True)]), []
    query = agent.store.engine.query
    agent.store.engine.query = lambda sql, *values: queries.append(sql) or query(sql, *values)
    assert agent.run("Go").answer == "ok"
    assert queries and not [sql for sql in queries if "'cancel'" in sql]


async def by_cancel(agent, shop):
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await shop.until("charged")
    await agent.acancel("t")
    assert [one.running for one in (await running).calls] == [True]


async def by_its_task(agent, shop):
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await shop.until("charged")
    running.cancel()
    await asyncio.wait([running])
    assert running.cancelled()


async def by_closing_the_stream(agent, shop):
    events = agent.astream("Go", thread="t")
    await anext(events)
    await shop.until("charged")
    await events.aclose()


async def by_dropping_the_stream(agent, shop):
    async for _ in agent.astream("Go", thread="t"):
        await shop.until("charged")
        break


async def by_closing_the_graphs_stream(agent, shop):
    chunks = agent.graph.astream({"messages": "Go"}, CONFIG, stream_mode="tools")
    await anext(chunks)
    await shop.until("charged")
    await chunks.aclose()


async def as_starlette_does(agent, shop):
    """A cancel scope cancels again at every await."""

    async def respond():
        async for _ in agent.graph.astream({"messages": "Go"}, CONFIG, stream_mode=["messages", "values"]):
            pass

    async with anyio.create_task_group() as group:
        group.start_soon(respond)
        await shop.until("charged")
        group.cancel_scope.cancel()


WAYS = [by_cancel, by_its_task, by_closing_the_stream, by_dropping_the_stream, by_closing_the_graphs_stream]


@pytest.mark.parametrize(
    ("stop", "kind"),
    [
        *((way, "async") for way in (*WAYS, as_starlette_does)),
        (by_cancel, "sync"),
        pytest.param(by_its_task, "isolated", marks=pytest.mark.integration),
    ],
)
async def test_a_write_that_has_started_finishes_and_the_next_message_is_taken(shop, stop, kind):
    agent = shop.agent(SHIP, "ok", kind=kind)
    await stop(agent, shop)
    shop.go_on_soon()
    run = await agent.arun("Hello?", thread="t")
    assert (run.status, run.answer, run.pending, shop.done) == ("done", "ok", [], ["charged", "shipped"])
    assert told(agent) == ["shipped"]
    assert [(line.event, line.outcome) for line in agent.audit("t")] == [("call", "ok"), ("replay", "ok")]


async def test_get_run_lists_a_write_while_it_is_under_way_and_once_it_has_finished(shop):
    agent = shop.agent([call("ship", order="a"), call("ship", order="b")], "ok")
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await shop.until("charged")
    run = await shop.agent().aget_run("t")
    (write,) = run.to_dict()["calls"]
    assert (run.status, write["args"], write["running"], write["ok"]) == ("running", {"order": "a"}, True, False)
    assert write["id"] == run.messages[-1].tool_calls[0]["id"] and "ship" in run._repr_html_()
    await agent.acancel("t")
    await running
    shop.go.touch()
    while (write := (await agent.aget_run("t")).calls[0]).running:
        await asyncio.sleep(0.01)
    assert (write.ok, write.value, shop.done) == (True, "shipped", ["charged", "shipped"])  # the second never started
    assert [one.args["order"] for one in (await agent.aresume("t")).calls] == ["a", "b"]
    assert shop.done.count("charged") == 2


async def test_a_deferred_write_is_listed_and_finishes_too(shop):
    agent = shop.agent(SHIP, "Soon.", "Shipped.", requires_confirmation=True, approvers="lead")
    await agent.arun("Go", thread="t")
    (pending,) = (await agent.arun("Hello?", thread="t")).pending
    running = asyncio.create_task(agent.aresume("t", pending.approve(), user=User("m", ["lead"])))
    await shop.until("charged")
    assert [(one.tool, one.running) for one in (await agent.aget_run("t")).calls] == [("ship", True)]
    assert await agent.acancel("t") and (await running).reason == "cancelled"
    shop.go_on_soon()
    assert ((await agent.aresume("t")).answer, shop.done) == ("Shipped.", ["charged", "shipped"])


async def test_the_caller_of_a_stopped_run_waits_a_while_for_its_write(shop, monkeypatch):
    monkeypatch.setattr(session, "LINGER_SECONDS", 60)
    agent = shop.agent(SHIP, "ok")
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await shop.until("charged")
    await agent.acancel("t")
    shop.go_on_soon()
    assert ((run := await running).reason, run.calls[0].value) == ("cancelled", "shipped")


async def test_a_write_that_goes_on_still_has_its_timeout(shop):
    agent = shop.agent(SHIP, "ok", timeout=0.5)
    await by_its_task(agent, shop)
    while (write := (await agent.aget_run("t")).calls[0]).running:
        await asyncio.sleep(0.01)
    assert (write.error.uncertain, "interrupted" in write.text) == (True, True)
    assert [one.reason for one in (await agent.aresume("t")).pending] == ["outcome_unknown"]
    assert shop.done == ["charged"]


async def test_a_write_that_goes_on_keeps_its_place_in_the_tools_concurrency(shop):
    agent = shop.agent(SHIP, "ok", max_concurrency=1)
    await by_its_task(agent, shop)
    shop.go_on_soon()
    await agent.arun("Go", thread="other")
    assert shop.done == ["charged", "shipped"] * 2


async def test_a_write_that_outlasts_its_thread_leaves_nothing_in_the_store(shop):
    agent = shop.agent(SHIP, "ok")
    await by_its_task(agent, shop)
    agent.delete_thread("t")
    shop.go.touch()
    await asyncio.to_thread(wait_for_writes)
    assert ([line.event for line in agent.audit(everybody=True)], shop.done) == (["deleted"], ["charged", "shipped"])
    assert not agent.store.engine.active


async def test_a_write_that_was_claimed_but_never_started_is_in_no_doubt(shop, monkeypatch):
    take = claim.take

    async def cancelled_meanwhile(run, draft):
        monkeypatch.setattr(claim, "take", take)
        await take(run, draft)
        await agent.acancel("t")

    monkeypatch.setattr(claim, "take", cancelled_meanwhile)
    agent = shop.agent(SHIP, "ok")
    assert ((run := await agent.arun("Go", thread="t")).reason, run.calls, shop.done) == ("cancelled", [], [])
    shop.go.touch()
    assert ((await agent.aresume("t")).answer, shop.done) == ("ok", ["charged", "shipped"])


def test_a_write_finishes_although_its_event_loop_is_ending(shop):
    agent = shop.agent(SHIP, "ok")

    async def main():
        await by_dropping_the_stream(agent, shop)
        shop.go_on_soon()

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, main()).result()
    assert (shop.done, agent.resume("t").calls[0].value) == (["charged", "shipped"], "shipped")


async def test_a_direct_calls_write_finishes_too(shop):
    running = asyncio.create_task(Registry(shop.tools()).acall("ship", {"order": "a"}))
    await shop.until("charged")
    running.cancel()
    await asyncio.wait([running])
    shop.go.touch()
    await shop.until("shipped")


async def test_cancel_stops_a_sub_agent(shop):
    agent = shop.delegating(call("look"))
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await shop.until("looking")
    assert await agent.acancel("t") and (await running).reason == "cancelled"
    assert [one.status for one in agent.store.threads.parts_of("t")] == ["stopped"]
    shop.go.touch()
    assert ((await agent.aresume("t")).answer, shop.done) == ("ok", ["looking", "looking", "looked"])


@pytest.mark.parametrize("message", [None, "Hello?"])
async def test_a_sub_agents_write_finishes_and_nothing_starts_after_it(shop, message):
    agent = shop.delegating(SHIP, call("look"))
    await by_cancel(agent, shop)
    (step,) = (await agent.aget_run("t")).calls[0].steps
    assert (step.tool, step.running) == ("ship", True)
    shop.go_on_soon()
    run = await (agent.arun(message, thread="t") if message else agent.aresume("t"))
    assert (run.answer, shop.done) == ("ok", ["charged", "shipped", *([] if message else ["looking", "looked"])])
    assert ('ship {"order":"a"}' if message else "Sent.") in told(agent)[0]


async def test_a_plans_write_is_listed_and_not_repeated(shop):
    agent = shop.agent(call("run_plan", steps=[{"id": "s", "tool": "ship", "args": {"order": "a"}}]), "ok")
    await by_cancel(agent, shop)
    shop.go_on_soon()
    assert ((await agent.aresume("t")).calls[0].steps[0].value, shop.done) == ("shipped", ["charged", "shipped"])


async def test_on_a_server_a_cancelled_run_ends_with_its_reason(shop):
    agent = shop.agent(call("look"), "ok")
    graph = server_graph(agent).copy({"checkpointer": InMemorySaver()})
    running = asyncio.create_task(graph.ainvoke({"messages": "Go"}, CONFIG))
    await shop.until("looking")
    assert await agent.acancel("t") and (await running)["stop_reason"] == "cancelled"
    shop.go.touch()
    state = await graph.ainvoke(None, CONFIG)
    assert (state["messages"][-1].text, state["stop_reason"]) == ("ok", None)


@pytest.mark.parametrize("host", ["node", "Middleware", "ToolNode"])
async def test_a_graph_around_a_cancelled_run_does_not_go_on(shop, host):
    agent = shop.agent(SHIP, "ok")
    if host == "node":
        builder = StateGraph(MessagesState).add_node("desk", agent.graph).add_edge(START, "desk")
        graph = builder.compile(InMemorySaver())
    else:
        model = ScriptedModel([SHIP, "ok"], by_history=True)
        graph = HOSTS[host](model, shop.tools(), InMemorySaver(), store=Store(shop.store))
    running = asyncio.create_task(graph.ainvoke({"messages": "Go"}, CONFIG))
    await shop.until("charged")
    assert await agent.acancel("t")
    with pytest.raises(RunCancelledError):
        await running
    shop.go_on_soon()
    assert ((await graph.ainvoke(None, CONFIG))["messages"][-1].text, shop.done) == ("ok", ["charged", "shipped"])


def test_a_tool_can_cancel_its_own_run(store):
    def give_up():
        agent.cancel("t")
        time.sleep(0.05)

    agent = Agent(ScriptedModel([call("give_up"), "ok"]), [give_up], store=store)
    assert agent.run("Go", thread="t").reason == "cancelled"
    assert agent.resume("t").answer == "ok"
