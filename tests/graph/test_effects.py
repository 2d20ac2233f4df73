import asyncio
import errno
import sqlite3
import threading
import time
from decimal import Decimal
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from toolrig import (
    Agent,
    CallContext,
    ConfigError,
    DecisionError,
    StoreError,
    ThreadBusyError,
    ToolArgumentError,
    ToolExecutionError,
    ToolOutput,
    User,
    server_graph,
    tool,
)
from toolrig.testing import ScriptedModel, call
from toolrig.tools.pipeline import limit
from toolrig.tools.threads import session

CONFIG = {"configurable": {"thread_id": "t"}}


class Bank:
    """A `pay` tool that notes each start, then does the next of `behaviours`."""

    def __init__(self, store):
        self.store, self.starts, self.keys, self.behaviours = store, [], [], []
        self.release = threading.Event()

    def agent(self, *script, approve=None, **options):
        def pay(order: str, ctx: CallContext):
            self.starts.append(order)
            self.keys.append(ctx.idempotency_key)
            behaviour = self.behaviours.pop(0) if self.behaviours else None
            if behaviour == "hang":
                self.release.wait(60)
            elif behaviour:
                raise behaviour
            return f"receipt {len(self.starts)}"

        tools = [tool(pay, **options), tool(lambda: "same", name="look", read_only=True)]
        return Agent(ScriptedModel(script, by_history=True), tools, store=self.store, approve=approve)

    def finish(self, agent):
        self.release.set()
        while any(claim.state == "running" for claim in agent.store.ledger.claims("t")):
            time.sleep(0.01)


@pytest.fixture
def bank(store, monkeypatch):
    monkeypatch.setattr(limit, "WAIT_FOR_EARLIER_WRITE", 0.2)
    bank = Bank(store)
    yield bank
    bank.release.set()


def pay(order="a"):
    return call("pay", order=order)


@pytest.mark.parametrize("chat", [[], ["Here."]])
def test_a_timed_out_write_waits_is_not_run_twice_and_its_late_result_counts(chat, bank):
    bank.behaviours = ["hang"]
    agent = bank.agent(pay(), *chat, "ok", timeout=0.1, approve=lambda _: True)
    (pending,) = agent.run("hi", thread="t").pending
    assert pending.reason == "outcome_unknown"
    if chat:
        assert ((run := agent.run("hello?", thread="t")).answer, run.pending) == ("Here.", [pending])
    elsewhere = bank.agent(pay(), *chat, "ok")
    (again,) = elsewhere.resume("t", [pending.approve()]).pending
    assert "still running" in again.message
    bank.finish(agent)
    run = elsewhere.resume("t", [again.approve()])
    assert (run.answer, run.calls[0].text, bank.starts, agent.pending()) == ("ok", "receipt 1", ["a"], [])


@pytest.mark.parametrize("message", [None, "and now?"])
def test_a_late_result_ends_the_wait_with_no_decision(message, bank):
    bank.behaviours = ["hang"]
    agent = bank.agent(pay(), "ok", timeout=0.1)
    agent.run("hi", thread="t")
    bank.finish(agent)
    run = agent.run(message, thread="t") if message else agent.resume("t")
    assert (run.answer, run.messages[2].content, agent.pending()) == ("ok", "receipt 1", [])


def test_no_later_write_starts_while_an_abandoned_one_runs(bank):
    bank.behaviours = ["hang"]
    agent = bank.agent(pay(), [pay("b"), call("look")], "ok", pay(), "fine", timeout=0.1)
    run = agent.resume("t", [agent.run("hi", thread="t").pending[0].reject("I will check")])
    assert "I will check" in run.calls[0].text
    assert ("still running" in run.calls[1].text, run.calls[2].ok, bank.starts) == (True, True, ["a"])
    bank.finish(agent)
    assert "did not run again" in agent.run("try again", thread="t").calls[0].text
    assert bank.starts == ["a"]


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_cancelled_async_write_runs_again_with_its_key_if_that_is_safe_or_approved(idempotent, store):
    keys = []

    @tool(timeout=0.1, idempotent=idempotent)
    async def pay(ctx: CallContext):
        keys.append(ctx.idempotency_key)
        await asyncio.sleep(60 if len(keys) == 1 else 0)

    agent = Agent(ScriptedModel([call("pay"), call("pay"), "ok"]), [pay], store=store)
    run = agent.run("hi")
    if not idempotent:
        assert len(keys) == 1
        run = agent.resume(run.thread, [run.pending[0].approve()])
    assert (run.answer, keys[0] == keys[1] != keys[2]) == ("ok", True)


def test_after_a_connection_error_the_same_call_waits_and_others_do_not(bank):
    bank.behaviours = [ConnectionResetError(), ValueError("no funds")]
    agent = bank.agent(pay(), pay("b"), pay("b"), pay(), "ok")
    run = agent.run("hi", thread="t")
    assert ["may have happened" in one.text for one in run.calls] == [True, False, False]
    assert (run.pending[0].reason, bank.starts) == ("outcome_unknown", ["a", "b", "b"])
    assert agent.resume("t", [run.pending[0].approve()]).answer == "ok"
    assert bank.keys[0] == bank.keys[3]


def test_a_direct_call_in_a_thread_is_guarded_the_same_way(bank):
    bank.behaviours = [ConnectionResetError()]
    registry = bank.agent().registry
    registry.call("pay", {"order": "a"}, thread="t")
    assert registry.call("pay", {"order": "a"}, thread="t").pending.reason == "outcome_unknown"
    assert registry.call("pay", {"order": "a"}, thread="t", approved=True).pending.reason == "outcome_unknown"
    assert bank.starts == ["a"]
    assert registry.call("pay", {"order": "a"}, thread="t", approved=True, ask=lambda pending: True).ok
    assert registry.call("pay", {"order": "a"}, thread="t").ok


async def test_a_cancelled_run_is_busy_then_resumable_and_repeats_nothing(bank, monkeypatch):
    monkeypatch.setattr(session, "LINGER_SECONDS", 0)
    monkeypatch.setattr(session, "WRITE_SECONDS", 0)
    bank.behaviours = ["hang"]
    agent, other = bank.agent(pay(), "ok"), bank.agent(pay(), "Here.", "ok")
    running = asyncio.create_task(agent.arun("hi", thread="t"))
    while not bank.starts:
        await asyncio.sleep(0.01)
    assert (await other.aget_run("t")).status == "running"
    for second in (agent.aresume("t"), other.arun("more", thread="t"), other.graph.ainvoke(None, CONFIG)):
        with pytest.raises(ThreadBusyError):
            await second
    running.cancel()
    await asyncio.wait([running])
    assert ((run := await other.aget_run("t")).status, run.reason) == ("stopped", "interrupted")
    assert ((run := await other.arun("more", thread="t")).answer, run.pending[0].reason) == ("Here.", "outcome_unknown")
    bank.finish(agent)
    assert ((await other.aresume("t")).answer, bank.starts) == ("ok", ["a"])


def test_a_request_id_returns_or_continues_its_run(bank):
    script = [pay(), "first", "second"]
    first = bank.agent(pay(), ValueError("down"))
    with pytest.raises(Exception, match="down"):
        first.run("hi", request_id="r1")
    run = bank.agent(*script).run("hi", request_id="r1")
    bank.agent(*script).run("more", thread=run.thread)
    again = bank.agent().run("hi", request_id="r1")
    assert (again.thread, again.answer, again.calls[0].text, bank.starts) == (run.thread, "first", "receipt 1", ["a"])
    with pytest.raises(ConfigError, match="another message"):
        bank.agent().run("something else", request_id="r1")
    assert bank.agent(*script).run("hi", request_id="r1", user=User("u")).thread != run.thread


def test_a_retried_request_does_not_decline_its_own_question(bank):
    agent = bank.agent(pay(), requires_confirmation=True)
    assert (
        agent.run("hi", thread="t", request_id="r").pending == agent.run("hi", thread="t", request_id="r").pending != []
    )


@pytest.mark.parametrize(
    ("second_reply", "waits"),
    [([pay()], False), ([call("look"), pay()], False), ([pay("b")], True), ([[pay("b"), pay()]], True)],
)
def test_the_ledger_protects_a_server_that_lost_the_reply(second_reply, waits, bank):
    def on_a_server_that_forgot(*script):
        graph = server_graph(bank.agent(*script, "ok")).copy({"checkpointer": InMemorySaver()})
        return graph.invoke({"messages": [("user", "hi")]}, CONFIG)

    on_a_server_that_forgot(pay())
    state = on_a_server_that_forgot(*second_reply)
    assert bank.starts == ["a"]
    if waits:
        assert [one["reason"] for one in state["__interrupt__"][0].value["action_requests"]] == ["outcome_unknown"]
    else:
        assert state["messages"][-2].content.startswith("receipt 1")


def test_replaying_from_an_earlier_checkpoint_repeats_no_write(bank):
    agent = bank.agent(pay(), "ok")
    agent.run("hi", thread="t")
    for snapshot in list(agent.graph.get_state_history(CONFIG))[1:]:
        assert agent.graph.invoke(None, snapshot.config)["messages"][-1].content == "ok"
    assert bank.starts == ["a"]


@pytest.mark.parametrize("script", [[pay()] * 5, [[pay()] * 5]])
def test_a_fourth_identical_write_in_a_row_waits(script, bank):
    agent = bank.agent(*script, "ok", requires_confirmation=False)
    run = agent.run("hi", thread="t")
    assert (run.pending[0].reason, len(bank.starts)) == ("repeated", 3)
    run = bank.agent(*script, "ok").resume("t", [run.pending[0].approve()])
    assert (run.pending[0].reason, len(bank.starts)) == ("repeated", 4)


def test_a_new_message_or_another_write_ends_a_streak(bank):
    agent = bank.agent(*[pay()] * 3, pay("b"), *[pay()] * 3, "ok", pay(), "ok")
    assert [agent.run("hi", thread="t").status for _ in range(2)] == ["done", "done"]


def test_a_repeated_read_gets_a_nudge(bank):
    run = bank.agent(*[call("look")] * 3, "ok").run("hi")
    assert ["same call" in one.text for one in run.calls] == [False, False, True]


def test_no_write_starts_if_its_claim_cannot_be_stored(bank):
    def break_the_ledger(_):
        agent.store.engine.execute("ALTER TABLE toolrig_ledger RENAME TO elsewhere")
        return pay()

    agent = bank.agent(break_the_ledger, "ok")
    with pytest.raises(StoreError):
        agent.run("hi", thread="t")
    assert bank.starts == []
    agent.store.engine.execute("ALTER TABLE elsewhere RENAME TO toolrig_ledger")
    assert (agent.resume("t").answer, bank.starts) == ("ok", ["a"])


@pytest.mark.parametrize("again", [{"amount": 5.0}, {"amount": "5.00"}, {"currency": "USD", "amount": 5}])
def test_the_same_call_in_another_spelling_waits_too(again):
    def pay(amount: Decimal, currency: str = "USD"):
        raise ConnectionResetError

    run = Agent(ScriptedModel([call("pay", amount=5), call("pay", **again)]), [pay]).run("hi")
    assert [one.reason for one in run.pending] == ["outcome_unknown"]


def caused_by(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        ExceptionGroup("tasks", [ValueError(), ConnectionResetError()]),
        caused_by(ToolExecutionError("failed"), ConnectionResetError()),
        caused_by(RuntimeError("failed"), TimeoutError()),
        sqlite3.OperationalError("server closed the connection"),
        OSError(errno.EHOSTUNREACH, "no route"),
    ],
)
def test_a_wrapped_connection_error_leaves_the_outcome_unknown(error):
    bank = Bank(":memory:")
    bank.behaviours = [error]
    assert (bank.agent(pay(), pay()).run("hi").status, bank.starts) == ("waiting", ["a"])


def test_an_edit_cannot_repeat_a_call_whose_outcome_is_unknown(bank):
    bank.behaviours = [ConnectionResetError()]
    agent = bank.agent(pay(), pay("b"), requires_confirmation=lambda order: order == "b")
    (pending,) = agent.run("hi", thread="t").pending
    with pytest.raises(DecisionError, match="earlier call"):
        agent.resume("t", [pending.edit(order="a")])


def test_an_unknown_outcome_waits_even_if_its_tool_or_its_preview_has_gone(bank):
    def preview(order):
        if bank.starts:
            raise ToolArgumentError("That has been done already.")

    bank.behaviours = ["hang"]
    agent = bank.agent(pay(), timeout=0.1, preview=preview)
    assert agent.run("hi", thread="t").status == "waiting"
    without = Agent(ScriptedModel(["ok"]), store=bank.store)
    assert [one.reason for one in without.resume("t").pending] == ["outcome_unknown"]
    bank.finish(agent)
    assert without.resume("t").calls[0].text == "receipt 1"


def test_a_write_whose_result_is_unreadable_does_not_block_the_next():
    draw = tool(lambda n: ToolOutput("ok", images=[Path("missing.png")]), name="draw")
    run = Agent(ScriptedModel([call("draw", n=1), call("draw", n=2), "ok"]), [draw]).run("hi")
    assert ["The call finished" in one.text for one in run.calls] == [True, True]


def test_a_retry_that_fails_leaves_the_first_outcome_unknown(bank):
    bank.behaviours = [ConnectionResetError(), ValueError("busy")]
    agent = bank.agent(pay(), pay(), pay())
    run = agent.resume("t", [agent.run("hi", thread="t").pending[0].approve()])
    assert ([one.reason for one in run.pending], len(bank.starts)) == (["outcome_unknown"], 2)


def test_an_old_unknown_call_that_may_be_meant_anew_is_put_to_a_person(bank):
    bank.behaviours = [ConnectionResetError()]
    agent = bank.agent(pay(), "failed", pay("b"), pay(), "ok", idempotent=True, retries=0)
    agent.run("hi", thread="t")
    agent.resume("t", [agent.run("more", thread="t").pending[0].approve()])
    assert (bank.starts, len(set(bank.keys))) == (["a", "b", "a"], 3)
