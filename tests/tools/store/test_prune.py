import asyncio
import threading
import time
from datetime import timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from toolrig import Agent, ConfigError, ThreadNotFoundError, User, tool
from toolrig.testing import ScriptedModel, call

DAY = timedelta(days=1)
PAY = tool(lambda: "paid", name="pay", requires_confirmation=True)
LOOK = tool(lambda: "x" * 100_000, name="look", read_only=True)


def make(store, *script, tools=(PAY, LOOK)):
    return Agent(ScriptedModel(script, by_history=True), tools, store=store)


@pytest.fixture
def long_ago(monkeypatch):
    """Calls a function as if that were two days ago."""

    def then(function, *args, **options):
        now = time.time
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now() - 2 * DAY.total_seconds())
            return function(*args, **options)

    return then


def names(agent):
    return {one.name for one in agent.threads(everybody=True)}


def test_old_threads_go_and_those_that_wait_or_are_in_use_stay(store, long_ago):
    agent = make(store, call("look"), "one", "two")
    for name, user in {"old": None, "alice's": User("alice"), "bob's": User("bob"), "talked": None}.items():
        long_ago(agent.run, "Go", thread=name, user=user)
    long_ago(make(store, call("pay")).run, "Go", thread="waits")
    long_ago(agent.registry.call, "look", thread="direct")
    agent.registry.call("look", thread="direct")
    agent.run("More", thread="talked")
    agent.run("Go", thread="new")
    assert agent.prune(3 * DAY) == []
    assert agent.prune(older_than=DAY, user=User("bob")) == ["bob's"]
    assert agent.prune(older_than=DAY.total_seconds()) == ["old", "alice's"]
    assert names(agent) == {"talked", "waits", "direct", "new"}
    with pytest.raises(ThreadNotFoundError):
        agent.get_run("old")
    assert [line.event for line in agent.audit("old", everybody=True)] == ["deleted"]
    assert {name for (name,) in agent.store.engine.query("SELECT thread FROM toolrig_results")} <= names(agent)
    assert sorted(agent.prune(0)) == ["direct", "new", "talked"] and agent.get_run("waits").pending


def test_a_deferred_call_keeps_its_thread_and_an_expired_one_does_not(store, long_ago):
    pay = tool(PAY, approvers="lead")
    for name, timeout in {"deferred": None, "expired": 60}.items():
        agent = Agent(ScriptedModel([call("pay"), "Soon."]), [pay], store=store, approval_timeout=timeout)
        assert [long_ago(agent.run, text, thread=name).status for text in ("Go", "Hello?")] == ["waiting", "done"]
    assert agent.prune(DAY) == ["expired"]


def test_a_sub_agents_thread_goes_and_stays_with_its_callers(store, long_ago):
    for name, first in {"done": call("look"), "waits": call("pay")}.items():
        agent = make(store, call("sub", task="x"), "ok", tools=[make(":memory:", first, "ok").as_tool("sub", "S.")])
        long_ago(agent.run, "Go", thread=name)
    assert agent.prune(DAY) == ["done"]
    assert [len(agent.store.threads.parts_of(name)) for name in ("done", "waits")] == [0, 1]


def test_a_graphs_nodes_stay_while_any_of_them_waits(store, long_ago):
    first, second = make(store, "one"), make(store, None, call("pay"))
    builder = StateGraph(MessagesState).add_sequence([("a", first.graph), ("b", second.graph)]).add_edge(START, "a")
    long_ago(builder.compile(InMemorySaver()).invoke, {"messages": "Go"}, {"configurable": {"thread_id": "t"}})
    assert (first.prune(DAY), names(first)) == ([], {"t/a", "t/b"})


async def test_a_thread_stays_while_it_runs_and_while_its_write_goes_on(store, monkeypatch):
    monkeypatch.setattr("toolrig.tools.threads.session.LINGER_SECONDS", 0)
    started, go = threading.Event(), threading.Event()
    agent = make(store, call("slow"), "ok", tools=[tool(lambda: (started.set(), go.wait(30)), name="slow")])
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    await asyncio.to_thread(started.wait)
    assert agent.prune(0) == []
    await agent.acancel("t")
    assert ((await running).status, agent.prune(0)) == ("stopped", [])
    go.set()
    assert ((await agent.aresume("t")).answer, agent.prune(0)) == ("ok", ["t"])


def test_a_message_that_comes_just_before_the_deletion_keeps_the_thread(store, long_ago, monkeypatch):
    agent = make(store, "one", "two")
    long_ago(agent.run, "Go", thread="t")
    delete = agent.store.delete_thread
    monkeypatch.setattr(agent.store, "delete_thread", lambda one: (agent.run("More", thread="t"), delete(one)))
    assert (agent.prune(DAY), len(agent.get_run("t").messages)) == ([], 4)


async def test_a_message_that_comes_during_the_deletion_starts_the_thread_anew(store, monkeypatch):
    agent, pruner, erasing = make(store, "one", "two"), make(store), threading.Event()
    await agent.arun("Go", thread="t")
    erase = pruner.store.engine.erase_thread
    monkeypatch.setattr(pruner.store.engine, "erase_thread", lambda *a: (erasing.set(), time.sleep(0.2), erase(*a)))
    pruning = asyncio.create_task(asyncio.to_thread(pruner.prune, 0))
    await asyncio.to_thread(erasing.wait)
    run = await agent.arun("Again", thread="t")
    assert (await pruning, [one.text for one in run.messages]) == (["t"], ["Again", "one"])


@pytest.mark.parametrize("age", [-1, -DAY, "30d", None, True, float("nan")])
def test_an_age_that_is_none_deletes_nothing(age):
    (agent := make(":memory:", "ok")).run("Go", thread="t")
    with pytest.raises(ConfigError, match="older_than must be"):
        agent.prune(age)
    assert names(agent) == {"t"}
