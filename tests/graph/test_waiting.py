"""A thread goes on while its calls wait for somebody else."""

import asyncio
import contextlib
import json
import random
import time
from datetime import timedelta
from itertools import pairwise

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from support.openai import Fail, calls
from toolrig import (
    Agent,
    ConfigError,
    DecisionError,
    ModelError,
    ThreadAccessError,
    ToolTimeoutError,
    User,
    composite,
    server_graph,
    tool,
)
from toolrig.testing import ScriptedModel, call

CUSTOMER, MANAGER = User("c1"), User("m1", {"refunds"})
APPROVE = {"decisions": [{"type": "approve"}]}


def refund(order="a", amount=5):
    return "refund", {"order": order, "amount": amount}


def notify(text="refunded"):
    return "notify", {"text": text}


def config(user):
    return {"configurable": {"thread_id": "t", "user": user}}


class Shop:
    """Each step is taken by a new agent, as by another process. The model sends the given replies, and then "ok"."""

    def __init__(self, endpoint, store):
        self.endpoint, self.store, self.options, self.extra = endpoint, store, {}, []
        self.done, self.told, self.failures = [], [], []
        endpoint.respond = lambda body: self.replies.pop(0) if self.replies else "ok"

        @tool(read_only=False, approvers="refunds")
        def refund(order: str, amount: int, user: User):
            self.done.append(f"{amount} for {order} as {user.id}")
            if self.failures:
                raise self.failures.pop()
            return f"Refunded {amount}."

        self.tools = [
            refund,
            tool(lambda text: self.done.append(text), name="notify", read_only=False),
            tool(lambda order: self.done.append(f"closed {order}"), name="close", read_only=False),
            tool(lambda text: self.done.append(text), name="post", read_only=False, requires_confirmation=True),
            tool(lambda: len(self.done), name="look", read_only=True),
        ]

    def on_pending(self, pending):
        self.told.append(pending.id)

    def agent(self, *replies):
        self.replies = list(replies)
        return Agent("m", [*self.tools, *self.extra], store=self.store, hooks=[self], **self.options)

    def say(self, *replies, user=CUSTOMER):
        return self.agent(*replies).run("Hello", thread="t", user=user)

    def decide(self, *decisions, user=MANAGER, replies=()):
        return self.agent(*replies).resume("t", decisions, user=user)

    def pending(self):
        return self.agent().pending(everybody=True)

    def sent(self, back=1):
        return self.endpoint.requests[-1]["messages"][-back]["content"]

    def only_appended(self):
        sent = [json.dumps(one["messages"])[:-1] for one in self.endpoint.requests]
        return all(later.startswith(earlier) for earlier, later in pairwise(sent))


@pytest.fixture
def shop(endpoint, store):
    return Shop(endpoint, store)


def test_the_customer_chats_on_and_a_late_approval_runs_once_and_is_followed_up(shop):
    (pending,) = shop.say(calls(refund())).pending
    run = shop.say("We open at nine.")
    assert (run.status, run.answer, run.calls, run.pending) == ("done", "We open at nine.", [], [pending])
    assert "still waiting" in shop.sent(2)
    assert shop.say(calls(("look", {}))).calls[0].value == 0
    agent = shop.agent()
    assert (agent.threads(user=CUSTOMER)[0].status, agent.pending(user=MANAGER)) == ("waiting", [pending])
    asked = len(shop.endpoint.requests)
    assert (shop.decide().pending, len(shop.endpoint.requests)) == ([pending], asked)

    run = shop.decide(pending.edit(amount=3), replies=["You have 3 back."])
    assert (run.answer, run.pending, shop.done) == ("You have 3 back.", [], ["3 for a as c1"])
    assert (run.calls[-1].tool, run.calls[-1].args, run.calls[-1].value) == (*refund(amount=3), "Refunded 3.")
    assert "Refunded 3." in shop.sent()
    assert agent.get_run("t", user=CUSTOMER).answer == "You have 3 back."
    assert (agent.threads(user=CUSTOMER)[0].status, shop.told, shop.only_appended()) == ("done", [pending.id], True)
    with pytest.raises(ThreadAccessError):
        shop.decide(pending.approve())
    assert (shop.say(calls(notify())).answer, shop.done) == ("ok", ["3 for a as c1", "refunded"])


@pytest.mark.parametrize(
    "again",
    [
        refund(),
        ("refund", {"amount": "5", "order": "a"}),
        ("run_plan", {"steps": [{"id": "r", "tool": "refund", "args": refund()[1]}]}),
        ("billing", {"task": "Refund it."}),
    ],
)
def test_the_same_call_sent_meanwhile_is_one_question_and_one_effect(again, shop):
    billing = Agent(ScriptedModel([call("refund", **refund()[1]), "It waits."], by_history=True), shop.tools)
    shop.extra = [billing.as_tool("billing", "Refunds.")]
    (pending,) = shop.say(calls(refund())).pending
    run = shop.say(calls(again))
    assert (run.answer, run.pending, shop.told) == ("ok", [pending], [pending.id])
    assert "already waiting" in (run.calls[0].steps or run.calls)[0].text
    assert (shop.decide(pending.approve()).pending, shop.done) == ([], ["5 for a as c1"])


@pytest.mark.parametrize("approves", [True, False])
def test_writes_that_depend_on_it_keep_waiting_and_others_run(approves, shop):
    (pending,) = shop.say(calls(refund(), notify(), ("look", {}))).pending
    run = shop.say(calls(("look", {}), ("close", {"order": "b"})), calls(("close", {"order": "a"})), calls(notify()))
    assert (run.answer, run.calls[0].value, shop.done) == ("ok", 0, ["closed b"])
    run = shop.decide(pending.approve() if approves else pending.reject("Too late."))
    assert shop.done[1:] == ["5 for a as c1", "refunded", "closed a"] * approves
    late = [one.error and one.error.kind for one in run.calls[-4:]]
    assert late == ([None] * 4 if approves else ["rejected", "skipped", None, "skipped"])
    assert (run.pending, shop.only_appended()) == ([], True)


def test_a_message_declines_the_senders_own_question_unless_that_follows_one_that_waits(shop):
    _, theirs, after = shop.say(calls(("post", {"text": "x"}), refund(), ("post", {"text": "y"}))).pending
    assert shop.say().pending == shop.say().pending == [theirs, after]
    assert (shop.decide(after.approve(), user=CUSTOMER).pending, shop.done) == ([theirs], [])
    assert (shop.decide(theirs.approve()).pending, shop.done) == ([], ["5 for a as c1", "y"])


def test_each_of_two_refunds_is_followed_up_when_it_is_decided(shop):
    shop.say(calls(refund("a")))
    a, b = shop.say(calls(refund("b"))).pending
    run = shop.decide(a.approve(), replies=["First."])
    assert (run.answer, run.pending, shop.done) == ("First.", [b], ["5 for a as c1"])
    assert (shop.decide(b.approve(), replies=["Second."]).answer, shop.only_appended()) == ("Second.", True)


def test_a_late_approval_runs_at_once_while_the_customer_is_being_asked(shop):
    shop.say(calls(refund()))
    theirs, own = shop.say(calls(("post", {"text": "x"}))).pending
    run = shop.decide(theirs.approve())
    assert (run.status, run.pending, shop.done) == ("waiting", [own], ["5 for a as c1"])
    assert shop.decide(own.approve(), user=CUSTOMER).answer == "ok"
    assert ("Refunded 5." in shop.sent(), shop.done[1:], shop.only_appended()) == (True, ["x"], True)


@pytest.mark.parametrize("chats", [False, True])
def test_the_requester_withdraws_a_call_but_cannot_approve_it(chats, shop):
    (pending,) = shop.say(calls(refund(), notify())).pending
    if chats:
        shop.say()
    for decision in (pending.approve(), pending.edit(amount=1)):
        with pytest.raises(DecisionError, match="withdraw"):
            shop.decide(decision, user=CUSTOMER)
    with pytest.raises(ThreadAccessError):
        shop.decide(pending.reject(), user=User("c2"))
    run = shop.decide(pending.reject("Found it."), user=CUSTOMER)
    assert (run.answer, shop.pending(), shop.done) == ("ok", [], [])
    assert "withdrew this call, so it did not run. They said: “Found it.”" in shop.sent(2)
    (line,) = (one for one in shop.agent().audit("t", user=CUSTOMER) if one.event == "decision")
    assert (line.outcome, line.approver, line.detail) == ("reject", "c1", "Withdrawn. Found it.")


def test_in_an_open_thread_a_deferred_call_stays_its_requesters(shop):
    shop.say(user=None)
    (pending,) = shop.say(calls(refund())).pending
    shop.say(user=User("c2"))
    with pytest.raises(DecisionError):
        shop.decide(pending.reject(), user=User("c2"))
    shop.decide(pending.approve())
    assert shop.done == ["5 for a as c1"]


@pytest.fixture
def clock(monkeypatch):
    real, ahead = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + ahead[0])
    return ahead


@pytest.mark.parametrize("chats", [False, True])
@pytest.mark.parametrize("noticed_by", ["resume", "message"])
def test_a_question_expires_into_a_rejection(chats, noticed_by, shop, clock):
    shop.options, before = {"approval_timeout": timedelta(hours=1)}, time.time()
    (pending,) = shop.say(calls(refund(), notify())).pending
    assert before <= pending.created <= time.time()
    assert pending.expires == pending.created + 3600
    shop.options = {}
    if chats:
        shop.say()
    clock[0] = 3601
    assert shop.pending() == shop.agent().get_run("t", user=CUSTOMER).pending == []
    with pytest.raises(DecisionError, match="expired"):
        shop.decide(pending.approve())
    run = shop.decide(user=CUSTOMER) if noticed_by == "resume" else shop.say()
    assert (run.status, shop.done, shop.agent().threads(user=CUSTOMER)[0].status) == ("done", [], "done")
    assert "expired" in shop.sent(2 if noticed_by == "resume" else 3)
    assert shop.only_appended()


def test_neither_a_decision_that_waits_its_turn_nor_a_doubt_expires(shop, clock):
    shop.options, shop.failures = {"approval_timeout": 60}, [ToolTimeoutError("No answer.")]
    (pending,) = shop.say(calls(refund())).pending
    (doubt,) = shop.decide(pending.approve(), replies=[calls(refund())]).pending
    (_, second) = shop.say(calls(refund(amount=2))).pending
    shop.decide(second.approve())
    clock[0] = 61
    assert (doubt.expires, shop.pending()) == (None, [doubt])
    shop.decide(doubt.reject("It was paid."))
    assert shop.done == ["5 for a as c1", "2 for a as c1"]


@pytest.mark.parametrize("wrong", [0, -1, "soon", float("nan"), timedelta(0)])
def test_a_wrong_timeout_is_refused(wrong):
    with pytest.raises(ConfigError, match="approval_timeout"):
        Agent(ScriptedModel(), approval_timeout=wrong, store=":memory:")


def test_an_unknown_outcome_locks_nobody_out_and_is_not_the_customers_to_withdraw(shop):
    shop.failures = [ToolTimeoutError("No answer.")]
    (pending,) = shop.say(calls(refund())).pending
    (doubt,) = shop.decide(pending.approve(), replies=[calls(refund())]).pending
    run = shop.say(calls(refund()))
    assert (doubt.reason, run.answer, run.pending, len(shop.done)) == ("outcome_unknown", "ok", [doubt], 1)
    assert "unknown" in shop.sent(4)
    with pytest.raises(DecisionError):
        shop.decide(doubt.reject(), user=CUSTOMER)
    assert (shop.decide(doubt.approve()).calls[-1].value, len(shop.done)) == ("Refunded 5.", 2)


@pytest.mark.parametrize("way", ["plan", "composite", "sub-agent"])
def test_a_call_that_waits_part_way_goes_on_from_there(way, shop):
    script = [call("notify", text="before"), call("refund", **refund()[1]), call("notify", text="after")]
    steps = [{"id": f"s{n}", "tool": one["name"], "args": one["args"]} for n, one in enumerate(script)]
    billing = Agent(ScriptedModel([*script, "Paid."], by_history=True), shop.tools)
    shop.extra = [billing.as_tool("billing", "Refunds."), composite("all", "", inputs={}, steps=steps)]
    sent = {"plan": ("run_plan", {"steps": steps}), "composite": ("all", {}), "sub-agent": ("billing", {"task": "a"})}
    (pending,) = shop.say(calls(sent[way])).pending
    assert shop.say(calls(sent[way]), calls(refund())).pending == shop.say().pending == [pending]
    run = shop.decide(pending.approve())
    assert (run.answer, run.calls[-1].ok, shop.done) == ("ok", True, ["before", "5 for a as c1", "after"])
    assert (shop.told, shop.only_appended()) == ([pending.id], True)


def test_a_sub_agents_write_waits_behind_a_deferred_one(shop):
    billing = Agent(ScriptedModel([call("close", order="a"), "Closed."], by_history=True), shop.tools)
    shop.extra = [billing.as_tool("billing", "Closes.")]
    (pending,) = shop.say(calls(refund())).pending
    assert (shop.say(calls(("billing", {"task": "Close it."}))).answer, shop.done) == ("ok", [])
    assert (shop.decide(pending.approve()).calls[-1].value, shop.done) == ("Closed.", ["5 for a as c1", "closed a"])


def test_a_late_result_is_whole_marks_the_thread_and_is_counted(shop):
    read = tool(lambda: "far " * 9000, name="read", read_only=True, untrusted=True, approvers="refunds", cost=2)
    shop.extra = [read]
    (pending,) = shop.say(calls(("read", {}))).pending
    shop.say()
    run = shop.decide(pending.approve(), replies=[calls(notify())])
    assert (run.whole(run.calls[0]), run.calls[0].source, run.usage.cost) == ("far " * 9000, "read", 2)
    assert (run.pending[0].reason, shop.done) == ("untrusted_content", [])


def test_the_follow_up_has_its_own_steps_and_its_turns_tools(shop):
    shop.options = {"max_steps": 1}
    (pending,) = shop.say(calls(refund())).pending
    shop.agent().run("Hello", thread="t", user=CUSTOMER, tools=["look"])
    assert (shop.decide(pending.approve()).answer, shop.done) == ("ok", ["5 for a as c1"])


def test_a_retried_request_still_waits(shop):
    first = shop.agent(calls(refund())).run("Hello", thread="t", user=CUSTOMER, request_id="r")
    shop.say()
    again = shop.agent().run("Hello", user=CUSTOMER, request_id="r")
    assert (again.status, again.pending) == ("waiting", first.pending)


def test_a_deferred_call_outlives_a_summary_of_its_history(shop):
    (pending,) = shop.say(calls(refund())).pending
    shop.say()
    summary = [RemoveMessage(REMOVE_ALL_MESSAGES), ("user", "So far: a refund."), ("ai", "OK.")]
    shop.agent().graph.update_state(config(CUSTOMER), {"messages": summary})
    assert (shop.decide(pending.approve()).answer, shop.done) == ("ok", ["5 for a as c1"])
    assert (shop.say(calls(notify())).answer, shop.done[1:]) == ("ok", ["refunded"])


def test_going_back_to_any_checkpoint_repeats_no_late_write(shop):
    (pending,) = shop.say(calls(refund(), notify())).pending
    shop.say()
    shop.decide(pending.approve())
    for snapshot in list(shop.agent().graph.get_state_history(config(CUSTOMER)))[3:-1]:
        earlier = {"configurable": {**snapshot.config["configurable"], "user": CUSTOMER}}
        shop.agent(calls(refund(), notify())).graph.invoke({"messages": "Again"}, earlier)
        assert shop.done == ["5 for a as c1", "refunded"]


def test_a_graphs_clients_chat_and_decide(shop):
    first = shop.agent(calls(refund())).graph.invoke({"messages": "Refund a"}, config(CUSTOMER))
    state = shop.agent("Nine.").graph.invoke({"messages": "When do you open?"}, config(CUSTOMER))
    assert (state["messages"][-1].text, state["__interrupt__"][0].value) == ("Nine.", first["__interrupt__"][0].value)
    assert "error" in shop.agent().graph.invoke(Command(resume=APPROVE), config(CUSTOMER))["__interrupt__"][0].value
    state = shop.agent("Paid.").graph.invoke(Command(resume=APPROVE), config(MANAGER))
    assert (state["messages"][-1].text, "__interrupt__" in state, shop.done) == ("Paid.", False, ["5 for a as c1"])


def test_an_approval_with_no_id_does_not_fall_on_a_call_that_took_anothers_place(shop):
    (pending,) = shop.say(calls(refund())).pending
    shop.decide(pending.reject(), user=CUSTOMER, replies=[calls(refund(amount=5000))])
    (asked,) = shop.agent().graph.invoke(Command(resume=APPROVE), config(MANAGER))["__interrupt__"]
    assert ("shown earlier" in asked.value["error"], shop.done) == (True, [])
    shop.agent().graph.invoke(Command(resume={asked.id: APPROVE}), config(MANAGER))
    assert shop.done == ["5000 for a as c1"]


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_of_events_each_approved_refund_is_paid_once(seed, endpoint):
    shop, rng, approved = Shop(endpoint, "runs.db"), random.Random(seed), []
    for _ in range(14):
        if (waiting := shop.pending()) and rng.random() < 0.4:
            pending, choice = rng.choice(waiting), rng.choice(["approve", "reject", "withdraw"])
            approved += ["{amount} for {order} as c1".format(**pending.args)] * (choice == "approve")
            decision = pending.approve() if choice == "approve" else pending.reject()
            shop.decide(decision, user=CUSTOMER if choice == "withdraw" else MANAGER)
        else:
            shop.say(*rng.choice([[], [calls(("look", {}))], *([calls(refund(one))] for one in "aab")]))
        assert len({one.args["order"] for one in shop.pending()}) == len(shop.pending())
        assert shop.done == approved
    assert (len(set(shop.told)), shop.only_appended()) == (len(shop.told), True)


async def test_on_a_server_a_decision_queues_behind_the_customers_message():
    async def slow():
        started.set()
        await asyncio.sleep(0.2)

    started, paid = asyncio.Event(), []
    tools = [tool(lambda: paid.append(1), name="pay", approvers="refunds"), tool(slow, read_only=True)]
    agent = Agent(ScriptedModel([call("pay"), call("slow"), "Here.", "Paid."]), tools)
    graph = server_graph(agent).copy({"checkpointer": InMemorySaver()})
    await graph.ainvoke({"messages": "Pay"}, config(CUSTOMER))
    chat = asyncio.create_task(graph.ainvoke({"messages": "Hello?"}, config(CUSTOMER)))
    await started.wait()
    approval = {"decisions": [agent.pending(user=MANAGER)[0].approve().model_dump()]}
    state = await graph.ainvoke(Command(resume=approval), config(MANAGER))
    assert ((await chat)["messages"][-1].text, state["messages"][-1].text, paid) == ("Here.", "Paid.", [1])


@pytest.mark.parametrize("ending", ["budget", "error"])
def test_a_later_run_that_stops_short_does_not_keep_a_client_from_deciding(ending, shop):
    shop.options = {"max_steps": 1}
    (pending,) = shop.say(calls(refund())).pending
    with contextlib.suppress(ModelError):
        shop.say(calls(("look", {})) if ending == "budget" else Fail(401, "No."))
    assert shop.agent().get_run("t", user=CUSTOMER).status == "stopped"
    approval = Command(resume={"decisions": [pending.approve().model_dump()]})
    state = shop.agent("Paid.").graph.invoke(approval, config(MANAGER))
    assert (state["messages"][-1].text, shop.done) == ("Paid.", ["5 for a as c1"])


def test_a_message_that_was_stored_just_before_a_crash_does_not_decline_an_approved_call(shop):
    (pending,) = shop.say(calls(refund())).pending
    shop.agent().graph.invoke({"messages": "Hello?"}, config(CUSTOMER), interrupt_before="tools")
    assert (shop.decide(pending.approve()).answer, shop.done) == ("ok", ["5 for a as c1"])
