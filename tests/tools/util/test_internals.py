"""If one of these fails after an upgrade, a private name of LangChain's or LangGraph's has moved."""

import contextlib
import weakref
from typing import TypedDict

import pytest
from langchain_anthropic import ChatAnthropic
from langchain_core.runnables import RunnableLambda, ensure_config
from langchain_core.tools import BaseTool
from langchain_openai import AzureChatOpenAI, ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

from toolrig.tools.util import internals

NOWHERE = {"api_key": "unused", "base_url": "http://127.0.0.1:9"}


class Plain(BaseTool):
    name: str = "plain"
    description: str = "Plain."

    def _run(self, *args):
        return repr(args)


class State(TypedDict):
    inside: bool


def graph():
    def look(state, config):
        return {"inside": internals.is_inside_node(config["configurable"])}

    return StateGraph(State).add_node(look).add_edge(START, "look").compile()


def test_base_tool_still_calls_to_args_and_kwargs():
    class Whole(internals.WholeInput, Plain): ...

    message = Whole().invoke({"type": "tool_call", "name": "plain", "id": "c1", "args": {"config": 1}})
    assert message.content == "({'config': 1}, 'c1')"


def test_base_tool_still_has_run_and_arun():
    class Async(Plain):
        async def _arun(self): ...

    assert [internals.is_async_tool(one) for one in (Plain(), Async())] == [False, True]
    assert [internals.body_of_tool(one).__name__ for one in (Plain(), Async())] == ["_run", "_arun"]


@pytest.mark.parametrize(
    "use",
    [
        lambda saver, config: saver.get_tuple(config),
        lambda saver, config: saver.put_writes(config, [("a", 1)], "task"),
        lambda saver, config: saver.delete_thread("t"),
    ],
)
def test_postgres_saver_still_queries_through_cursor(use):
    class Saver(internals.OwnCursor, PostgresSaver):
        @contextlib.contextmanager
        def open_cursor(self, pipeline):
            raise InterruptedError
            yield

    with pytest.raises(InterruptedError):
        use(Saver(None), {"configurable": {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": "c"}})


def test_a_nodes_config_still_holds_pregel_read():
    assert graph().invoke({"inside": False}) == {"inside": True}
    assert not internals.is_inside_node({"__pregel_read": "from a client"})


def test_a_compiled_graphs_attributes_are_still_its_keywords():
    assert CompiledStateGraph(**internals.compiled_fields(graph())).invoke({"inside": False}) == {"inside": True}


def test_chat_openai_still_has_get_request_payload():
    body = internals.openai_request_body(ChatOpenAI(model="m", temperature=0.5, **NOWHERE), {"seed": 7})
    assert body.items() >= {"model": "m", "temperature": 0.5, "seed": 7, "messages": []}.items()


def test_chat_openai_still_has_use_responses_api_and_default_params():
    models = [ChatOpenAI(model="m", **options, **NOWHERE) for options in ({}, {"use_responses_api": True})]
    assert [internals.uses_responses_api(model, {}) for model in models] == [False, True]


@pytest.mark.parametrize("method", ["_astream", "_agenerate", "_stream", "_generate", "_get_request_payload"])
def test_chat_openai_still_shapes_requests_in_these_methods(method):
    changed = type("ChatOpenAI", (ChatOpenAI,), {method: lambda self: None, "__module__": __name__})
    azure = AzureChatOpenAI(api_key="unused", azure_endpoint=NOWHERE["base_url"], api_version="1")
    models = [ChatOpenAI(**NOWHERE), azure, changed(**NOWHERE)]
    assert [internals.is_stock_openai(model) for model in models] == [True, True, False]


def test_chat_anthropic_still_caches_async_client():
    model = ChatAnthropic(model="m", **NOWHERE)
    other = internals.anthropic_client(model).with_options(max_retries=7)
    assert internals.anthropic_client(internals.with_sdk_client(model, "async_client", other)).max_retries == 7
    assert internals.anthropic_client(model).max_retries != 7


def test_a_task_can_tell_how_its_graph_came_to_it():
    seen = []

    def look(state, config):
        known = config["configurable"]
        facts = (
            internals.checkpointer_of,
            internals.is_resumed,
            lambda known: internals.sent_back_to(known, config["metadata"]),
            internals.names_interrupts,
        )
        seen.append((internals.send_index(config["metadata"]), *(bool(fact(known)) for fact in facts)))
        assert weakref.ref(internals.task_of(known))() is internals.task_of(ensure_config()["configurable"])
        interrupt("?")

    builder = StateGraph(State).add_node(look).add_conditional_edges(START, lambda state: [Send("look", state)])
    builder.compile().invoke({"inside": True})
    kept, config = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    (asked,) = kept.invoke({"inside": True}, config)["__interrupt__"]
    before = kept.get_state(config).config
    kept.invoke(Command(resume={asked.id: "yes"}), config)
    kept.invoke(None, before)
    assert seen == [
        (0, False, False, False, False),
        (0, True, False, False, False),
        (0, True, True, False, True),
        (0, True, True, True, False),
    ]


def test_a_task_can_read_its_graphs_state_and_give_a_call_its_own_interrupts():
    def look(state, config):
        known = config["configurable"]
        assert (internals.state_of(known), "inside" in internals.channels_of(known)) == (state, True)
        assert (internals.has_node(known, "look"), internals.has_node(known, "other")) == (True, False)
        own, interrupts = internals.with_own_interrupts(config, ["first"])
        asking = RunnableLambda(lambda _: interrupt("?"))
        assert (asking.invoke(None, own), interrupts.is_unanswered) == ("first", False)
        with pytest.raises(GraphInterrupt):
            asking.invoke(None, own)
        return {"inside": interrupts.is_unanswered}

    assert StateGraph(State).add_node(look).add_edge(START, "look").compile().invoke({"inside": False})["inside"]


def test_a_runtime_in_the_config_still_reaches_the_nodes():
    memory, seen = InMemoryStore(), []
    builder = StateGraph(State).add_node("look", lambda _: seen.append(get_runtime().store)).add_edge(START, "look")
    builder.compile().invoke({"inside": False}, internals.with_runtime({}, store=memory))
    assert seen == [memory]


def test_a_compiled_node_is_still_a_sequence_that_can_be_wrapped():
    compiled, steps = graph(), []
    internals.wrap_nodes(compiled, lambda stock, own: RunnableLambda(lambda _: steps.extend(own)) | stock)
    assert compiled.invoke({"inside": False}) == {"inside": True}
    assert [step.name for step in steps] == ["look", "_write"]
