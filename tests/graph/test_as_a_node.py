"""`agent.graph` inside another graph, and tools that use LangGraph's `Command` and `interrupt`."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, Send, interrupt

from support.hosts import HOSTS, OWN
from toolrig import Agent, ConfigError, DecisionError, Registry, User, tool
from toolrig.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
APPROVE = {"decisions": [{"type": "approve"}]}


def agent(script, tools=(), **options):
    return Agent(ScriptedModel(script), tools, **{"store": ":memory:", **options})


def adder(added, **options):
    """An agent that adds whatever the user's latest message says."""

    def reply(messages):
        return "added" if messages[-1].type == "tool" else call("add", item=messages[1].text)

    return agent([reply] * 40, [tool(lambda item: added.append(item), name="add", **options)])


def test_each_agent_in_a_sequence_replies_with_its_own_options():
    first, second = agent(["[1]"], output=list[int]), Agent(model := ScriptedModel(["written"]))
    graph = StateGraph(MessagesState).add_sequence([("a", first.graph), ("b", second.graph)]).add_edge(START, "a")
    assert [one.text for one in graph.compile().invoke({"messages": "x"})["messages"]] == ["x", "[1]", "written"]
    assert [one.type for one in model.requests[0]["messages"]] == [
        "system",
        "human",
        "ai",
        "human",
    ]


def test_in_a_loop_each_visit_has_its_own_budget_and_the_parents_keys_stay():
    class State(MessagesState):
        rounds: int

    graph = StateGraph(State).add_node("a", adder(added := []).graph).add_edge(START, "a")
    graph.add_node("count", lambda state: {"rounds": state["rounds"] + 1}).add_edge("a", "count")
    graph.add_conditional_edges("count", lambda state: "a" if state["rounds"] < 3 else END)
    state = graph.compile(InMemorySaver()).invoke({"messages": "tea", "rounds": 0}, CONFIG)
    assert (state["rounds"], added) == (3, ["tea"] * 3)


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_a_node_that_is_given_only_its_task_runs_it_each_time(saver):
    worker = adder(added := [])

    def node(state):
        for _ in range(2):
            worker.graph.invoke({"messages": state["messages"][-1].text})

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(saver())
    for message in ("on", "off", "on"):
        graph.invoke({"messages": message}, CONFIG)
    assert added == ["on", "on", "off", "off", "on", "on"]


def test_going_back_in_the_parent_repeats_no_write():
    graph = (
        StateGraph(MessagesState).add_node("a", adder(added := []).graph).add_edge(START, "a").compile(InMemorySaver())
    )
    graph.invoke({"messages": "tea"}, CONFIG)
    for snapshot in list(graph.get_state_history(CONFIG))[1:]:
        assert (graph.invoke(None, snapshot.config)["messages"][-1].text, added) == ("added", ["tea"])


def test_branches_under_send_keep_their_questions_and_writes_apart():
    worker = adder(added := [], requires_confirmation=True)
    graph = StateGraph(MessagesState).add_node("worker", worker.graph)
    graph.add_conditional_edges(
        START, lambda _: [Send("worker", {"messages": [item]}) for item in ("tea", "tea", "jam")]
    )
    graph = graph.compile(InMemorySaver())
    for turn in (1, 2):
        asked = graph.invoke({"messages": "Go"}, CONFIG)["__interrupt__"]
        assert len({one.thread for one in worker.pending()}) == 3
        assert "__interrupt__" not in graph.invoke(Command(resume={one.id: APPROVE for one in asked}), CONFIG)
        assert sorted(added) == ["jam"] * turn + ["tea"] * 2 * turn


def test_a_resume_sent_twice_does_not_approve_the_next_nodes_call():
    added = []
    one = adder(added, requires_confirmation=True)
    graph = StateGraph(MessagesState).add_sequence([("a", one.graph), ("b", one.graph)]).add_edge(START, "a")
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": "tea"}, CONFIG)
    for _ in range(3):
        graph.invoke(Command(resume=APPROVE), CONFIG)
    assert added == ["tea"]
    graph.invoke(Command(resume=APPROVE), graph.get_state(CONFIG).config)
    assert added == ["tea", "tea"]


def test_a_managers_resume_is_refused_unspent_and_works_through_the_parent():
    worker, manager = adder(added := [], approvers="m"), User("m", {"m"})
    graph = (
        StateGraph(MessagesState).add_node("billing", worker.graph).add_edge(START, "billing").compile(InMemorySaver())
    )
    graph.invoke({"messages": "tea"}, {"configurable": {"thread_id": "t", "user": User("c")}})
    (pending,) = worker.pending(user=manager)
    with pytest.raises(ConfigError, match="Nothing was decided"):
        worker.resume(pending.thread, [pending.approve()], user=manager)
    assert worker.pending(user=manager) == [pending]
    graph.invoke(
        Command(resume={"decisions": [pending.approve()]}), {"configurable": {"thread_id": "t", "user": manager}}
    )
    assert added == ["tea"]


def test_after_a_managers_resume_the_later_nodes_still_act_for_the_customer(store):
    def whoami(user: User):
        return user.id

    first = agent([call("pay"), "Paid."], [tool(lambda: None, name="pay", approvers="m")], store=store)
    second = agent([call("whoami"), "ok"], [whoami], store=store)
    graph = StateGraph(MessagesState).add_sequence([("a", first.graph), ("b", second.graph)]).add_edge(START, "a")
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": "Go"}, {"configurable": {"thread_id": "t", "user": User("c")}})
    state = graph.invoke(Command(resume=APPROVE), {"configurable": {"thread_id": "t", "user": User("m", {"m"})}})
    assert state["messages"][-2].text == "c"


def test_what_one_node_has_read_marks_the_next_even_if_only_its_answer_is_passed_on(store):
    reader = agent(
        [call("inbox"), "Send it."], [tool(lambda: "x", name="inbox", read_only=True, untrusted=True)], store=store
    )
    writer = agent([call("send")], [tool(lambda: None, name="send")], store=store)
    nodes = [
        (
            name,
            lambda state, one=one: {
                "messages": one.graph.invoke({"messages": state["messages"][-1].text})["messages"][-1].text
            },
        )
        for name, one in (("a", reader), ("b", writer))
    ]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "a").compile(InMemorySaver())
    (action,) = graph.invoke({"messages": "Go"}, CONFIG)["__interrupt__"][0].value["action_requests"]
    assert action["reason"] == "untrusted_content"


class Shop(MessagesState):
    cart: Annotated[list[str], operator.add]
    last: str


def add(item: str, runtime: ToolRuntime):
    told = ToolMessage(f"{item} after {runtime.state.get('last')}", tool_call_id=runtime.tool_call_id)
    return Command(update={"cart": [item], "last": item, "messages": [told]})


def test_a_tools_state_update_takes_effect_also_from_a_plan_and_across_a_pause(store):
    plan = call("run_plan", steps=[{"id": "a", "tool": "add", "args": {"item": "jam"}}])
    script = [[call("add", item="tea"), plan, call("ask")], call("add", item="oil"), "ok"]

    def make():
        tools = [add, tool(lambda: None, name="ask", requires_confirmation=True)]
        return Agent(ScriptedModel(script, by_history=True), tools, state_schema=Shop, store=store)

    run = make().resume("t", [make().run("Go", thread="t").pending[0].approve()])
    assert (make().graph.get_state(CONFIG).values["cart"], run.calls[-1].text) == (
        ["tea", "jam", "oil"],
        "oil after jam",
    )


def test_a_parent_shares_the_keys_that_the_agent_declares():
    class Keys(TypedDict):
        cart: list[str]
        last: str

    node = agent([call("add", item="tea"), "ok"], [add], state_schema=Keys).graph
    state = (
        StateGraph(Shop).add_node("a", node).add_edge(START, "a").compile().invoke({"messages": "Go", "last": "jam"})
    )
    assert (state["cart"], state["last"], state["messages"][2].text) == (["tea"], "tea", "tea after jam")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (Command(update={"cart": []}), "state_schema"),
        (Command(goto="elsewhere"), "cannot go to"),
        (Command(goto="elsewhere", graph=Command.PARENT), "no parent"),
    ],
)
def test_a_command_that_could_have_no_effect_is_an_error(command, words):
    returning = tool(lambda: command, name="t")
    assert words in agent([call("t"), "ok"], [returning]).run("Go").calls[0].error.message
    assert not Registry([returning]).call("t").ok


def test_a_tool_hands_over_to_a_node_of_the_parent():
    transfer = tool(lambda: Command(goto="sales", graph=Command.PARENT, update={"last": "sales"}), name="transfer")
    graph = StateGraph(Shop).add_node("desk", agent([call("transfer")], [transfer]).graph).add_edge(START, "desk")
    state = (
        graph.add_node("sales", agent(["Sales here."]).graph)
        .compile(InMemorySaver())
        .invoke({"messages": "Go"}, CONFIG)
    )
    assert ([one.type for one in state["messages"]], state["last"]) == (["human", "ai", "tool", "ai"], "sales")


@pytest.mark.parametrize("options", [{"read_only": True}, {"idempotent": True, "requires_confirmation": False}])
def test_a_tools_interrupts_wait_for_their_own_answers(options, store):
    def colour(of: str):
        return [of, interrupt(f"Colour of {of}?"), interrupt({"sure": of})]

    def make():
        script = [[call("colour", of="hat"), call("colour", of="coat")], "ok"]
        return Agent(ScriptedModel(script, by_history=True), [tool(colour, **options)], store=store)

    hat, coat = sorted(make().run("Go", thread="t").pending, key=lambda one: one.message, reverse=True)
    assert (hat.reason, hat.message) == ("question", "Colour of hat?")
    with pytest.raises(DecisionError, match="takes no edit"):
        make().resume("t", [hat.edit(of="shoe")])
    run = make().resume("t", [coat.reject("No."), hat.answer("red")])
    assert [one.value for one in run.pending] == [{"sure": "hat"}]
    run = make().resume("t", [run.pending[0].approve()])
    assert (run.calls[0].value, run.calls[1].error.kind) == (["hat", "red", True], "rejected")


def test_a_graphs_client_sees_a_tools_interrupt_as_it_is():
    graph = agent([call("t"), "ok"], [tool(lambda: interrupt({"pick": [1, 2]}), name="t", read_only=True)]).graph
    assert graph.invoke({"messages": "Go"}, CONFIG)["__interrupt__"][0].value == {"pick": [1, 2]}
    assert graph.invoke(Command(resume=2), CONFIG)["messages"][2].text == "2"


def test_an_interrupt_that_could_repeat_an_effect_or_get_no_answer_is_an_error():
    assert "could repeat" in agent([call("t"), "ok"], [tool(lambda: interrupt("?"), name="t")]).run("Go").calls[0].text
    inner = StateGraph(MessagesState).add_node("n", lambda _: interrupt("?")).add_edge(START, "n").compile()
    nested = tool(lambda: inner.invoke({"messages": []}), name="t", read_only=True)
    assert "cannot be resumed" in agent([call("t"), "ok"], [nested]).run("Go").calls[0].text
    registry = Registry([tool(lambda: interrupt("?"), name="t", read_only=True)])
    assert registry.call("t", approved=True).error.kind == "approval_required"
    assert registry.call("t", ask=lambda pending: pending.answer(7)).value == 7


def test_the_parents_saver_may_be_a_sync_one(store):
    worker = adder(added := [], requires_confirmation=True)
    with PostgresSaver.from_conn_string(store) if "://" in store else SqliteSaver.from_conn_string(store) as saver:
        saver.setup()
        graph = StateGraph(MessagesState).add_node("a", worker.graph).add_edge(START, "a").compile(saver)
        graph.invoke({"messages": "tea"}, CONFIG)
        assert (graph.invoke(Command(resume=APPROVE), CONFIG)["messages"][-1].text, added) == ("added", ["tea"])


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("host", ["agent", *OWN])
def test_going_back_repeats_no_write_of_a_node_however_deep_and_a_later_turn_runs(host, depth):
    def reply(messages):
        return "added" if messages[-1].type == "tool" else call("add", item=messages[-1].text)

    added, model = [], ScriptedModel([reply] * 40)
    tools = [tool(lambda item: added.append(item), name="add")]
    graph = Agent(model, tools).graph if host == "agent" else HOSTS[host](model, tools, None)
    for saver in [*[None] * depth, InMemorySaver()]:
        graph = StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner").compile(saver)
    for _ in range(2):
        graph.invoke({"messages": "tea"}, CONFIG)
    for snapshot in list(graph.get_state_history(CONFIG))[1:]:
        assert (graph.invoke(None, snapshot.config)["messages"][-1].text, added) == ("added", ["tea"] * 2)
    first_answer = [one for one in graph.get_state_history(CONFIG) if not one.next][-1]
    assert (graph.invoke({"messages": "tea"}, first_answer.config)["messages"][-1].text, len(added)) == ("added", 2)
    graph.invoke({"messages": "tea"}, CONFIG)
    assert len(added) == 3


def test_going_back_repeats_no_write_of_deep_branches():
    middle = StateGraph(MessagesState).add_node("a", adder(added := []).graph).add_edge(START, "a").compile()
    graph = StateGraph(MessagesState).add_node("middle", middle)
    graph.add_conditional_edges(START, lambda _: [Send("middle", {"messages": [item]}) for item in ("tea", "jam")])
    graph = graph.compile(InMemorySaver())
    graph.invoke({"messages": "Go"}, CONFIG)
    graph.invoke(None, list(graph.get_state_history(CONFIG))[1].config)
    assert sorted(added) == ["jam", "tea"]


def test_a_message_to_the_parent_withdraws_a_nodes_call_on_the_record():
    worker = agent([call("pay"), "Hello."], [tool(lambda: 1 / 0, name="pay", approvers="m")])
    graph = StateGraph(MessagesState).add_node("a", worker.graph).add_edge(START, "a").compile(InMemorySaver())
    graph.invoke({"messages": "Pay"}, CONFIG)
    assert (graph.invoke({"messages": "Hi"}, CONFIG)["messages"][-1].text, worker.pending()) == ("Hello.", [])
    assert worker.audit()[-1].detail.startswith("Withdrawn")
