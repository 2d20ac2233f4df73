"""`memory=`: a store that tools share across threads."""

from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedStore, ToolRuntime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from toolrig import Agent, ConfigError, User, server_graph, tool
from toolrig.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t", "user": User("alice")}}


def remember(fact: str, user: User, runtime: ToolRuntime):
    runtime.store.put(("facts", user.id), "fact", {"text": fact})


async def by_runtime(user: User, runtime: ToolRuntime):
    return (item := await runtime.store.aget(("facts", user.id), "fact")) and item.value["text"]


def by_annotation(user: User, store: Annotated[BaseStore, InjectedStore()]):
    return (item := store.get(("facts", user.id), "fact")) and item.value["text"]


def by_function(user: User):
    return by_annotation(user, get_store())


def remembering(memory, **options):
    model = ScriptedModel([call("remember", fact="tea"), "ok"], by_history=True)
    return Agent(model, [tool(remember, **options)], memory=memory)


def has_fact(memory):
    return memory.get(("facts", "alice"), "fact") is not None


@pytest.mark.parametrize("recall", [by_runtime, by_annotation, by_function])
def test_what_one_thread_stores_another_reads(recall):
    agent = remembering(memory := InMemoryStore())
    agent.delete_thread(agent.run("I like tea", user=User("alice")).thread, user=User("alice"))
    model = ScriptedModel([call("recall"), "ok"], by_history=True)
    agent = Agent(model, [tool(recall, name="recall", read_only=True)], memory=memory)
    calls = [[*agent.stream("What do I like?", user=User(name))][-1].run.calls[0] for name in ("alice", "bob")]
    assert [(one.ok, one.value) for one in calls] == [(True, "tea"), (True, None)]


def test_a_call_that_is_approved_later_has_it():
    run = remembering(memory := InMemoryStore(), requires_confirmation=True).run("Go", user=User("alice"))
    remembering(memory, requires_confirmation=True).resume(run.thread, run.pending[0].approve(), user=User("alice"))
    assert has_fact(memory)


def as_a_sub_agent(agent, outer):
    model = ScriptedModel([call("sub", task="x"), "ok"])
    Agent(model, [agent.as_tool("sub", "Remembers.")], memory=outer).run("Go", user=User("alice"))


def as_a_node(agent, outer):
    builder = StateGraph(MessagesState).add_node("desk", agent.graph).add_edge(START, "desk")
    builder.compile(InMemorySaver(), store=outer).invoke({"messages": "Go"}, CONFIG)


def on_a_server(agent, outer):
    graph = server_graph(agent)
    assert graph.store is None  # `langgraph dev` refuses a graph that has one
    graph.copy({"checkpointer": InMemorySaver(), "store": outer}).invoke({"messages": "Go"}, CONFIG)


@pytest.mark.parametrize("use", [as_a_sub_agent, as_a_node, on_a_server])
@pytest.mark.parametrize("has_own", [True, False])
def test_an_agent_uses_its_own_memory_or_else_the_one_around_it(use, has_own):
    own, outer = InMemoryStore(), InMemoryStore()
    use(remembering(own if has_own else None), outer)
    assert (has_fact(own), has_fact(outer)) == (has_own, not has_own)


def test_memory_must_be_a_store():
    with pytest.raises(ConfigError, match="memory must be a LangGraph BaseStore"):
        remembering(InMemorySaver())
