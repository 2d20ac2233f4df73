"""When a step fails, later writes stop, and a composite reverses what it had done."""

import asyncio

import pytest

from toolrig import Agent, Registry, composite, tool
from toolrig.testing import ScriptedModel, call


class Trip:
    """Writes that note each start, and then raise the next of their `troubles`."""

    def __init__(self, store=":memory:"):
        self.store, self.log, self.troubles = store, [], {}

    def do(self, what):
        self.log.append(what)
        if troubles := self.troubles.get(what):
            raise troubles.pop(0)
        return f"{what} done"

    def tool(self, name, **options):
        return tool(lambda who: self.do(name), name=name, **options)

    def book(self, **pay):
        def undo(result, who):
            return self.do(f"undo {result.split()[0]} for {who}")

        tools = [self.tool("seat", undo=undo), self.tool("room", undo=undo), self.tool("pay", **pay), self.tool("mail")]
        steps = [{"id": one.name, "tool": one, "args": {"who": "${input.who}"}} for one in tools]
        return composite("book", "", inputs={"who": str}, steps=steps)

    def agent(self, **pay):
        model = ScriptedModel([call("book", who="li"), "ok"], by_history=True)
        return Agent(model, [self.book(**pay)], store=self.store)


UNDONE = ["undo room for li", "undo seat for li"]


@pytest.mark.parametrize("how", ["reply", "plan"])
@pytest.mark.parametrize("end", ["fails", "is rejected", "is invalid"])
def test_a_write_that_did_not_succeed_stops_the_later_writes_but_no_read(how, end):
    trip = Trip()
    trip.troubles["pay"] = [ValueError("no funds")]
    pay = trip.tool("pay", read_only=False, requires_confirmation=end == "is rejected")
    sent = [("pay", {} if end == "is invalid" else {"who": "a"}), ("look", {"who": "b"}), ("mail", {"who": "c"})]
    steps = [{"id": name, "tool": name, "args": args} for name, args in sent]
    reply = [call(name, **args) for name, args in sent] if how == "reply" else call("run_plan", steps=steps)
    tools = [pay, trip.tool("look", read_only=True), trip.tool("mail")]
    run = Agent(ScriptedModel([reply, "ok"]), tools, store=":memory:", approve=lambda pending: False).run("Go")
    assert trip.log == ["pay"] * (end == "fails") + ["look"]
    assert "follows a call to pay" in run.calls[-1].text


def test_in_one_reply_a_person_may_approve_the_later_write_all_the_same():
    trip = Trip()
    tools = [trip.tool(name, read_only=False, requires_confirmation=True) for name in "ab"]
    agent = Agent(ScriptedModel([[call("a", who="x"), call("b", who="x")], "ok"]), tools, store=":memory:")
    a, b = agent.run("Go", thread="t").pending
    assert (agent.resume("t", [a.reject(), b.approve()]).answer, trip.log) == ("ok", ["b"])


@pytest.mark.parametrize("stop", ["rejection", "message"])
def test_a_composite_that_stops_undoes_its_writes_last_first_and_says_so(stop, store):
    trip = Trip(store)
    (pending,) = trip.agent(requires_confirmation=True).run("Go", thread="t").pending
    agent = trip.agent(requires_confirmation=True)
    run = agent.resume("t", [pending.reject()]) if stop == "rejection" else agent.run("Never mind", thread="t")
    assert (run.answer, trip.log) == ("ok", ["seat", "room", *UNDONE])
    assert "Step room had finished, and has been undone" in run.messages[2].text
    assert [one.tool for one in agent.audit("t") if "undo" in one.tool] == ["room.undo", "seat.undo"]


def test_nothing_is_undone_after_success_and_a_direct_call_undoes_too():
    trip = Trip()
    assert Registry([trip.book()]).call("book", {"who": "li"}).ok
    trip.troubles["pay"] = [ValueError("no funds")]
    assert not Registry([trip.book()]).call("book", {"who": "li"}).ok
    assert trip.log == ["seat", "room", "pay", "mail", "seat", "room", "pay", *UNDONE]


@pytest.mark.parametrize("again", [False, True])
def test_an_undo_that_fails_waits_for_a_person(again, store):
    trip = Trip(store)
    trip.troubles = {"pay": [ValueError("no funds")], UNDONE[0]: [ValueError("the hotel is closed")]}
    (pending,) = trip.agent().run("Go", thread="t").pending
    assert (pending.tool, pending.reason, "is closed" in pending.message) == ("room.undo", "undo_failed", True)
    assert trip.agent().resume("t").pending == [pending]
    run = trip.agent().resume("t", [pending.approve() if again else pending.reject()])
    assert trip.log[3:] == [UNDONE[0]] * again + UNDONE
    assert ("room had finished, and has NOT" in run.calls[0].text) != again


@pytest.mark.parametrize("again", [False, True])
def test_a_write_whose_outcome_is_unknown_waits_before_anything_is_undone(again):
    trip = Trip()
    trip.troubles["pay"] = [ConnectionResetError()]
    agent = trip.agent()
    (pending,) = agent.run("Go", thread="t").pending
    assert (pending.reason, trip.log) == ("outcome_unknown", ["seat", "room", "pay"])
    agent.resume("t", [pending.approve() if again else pending.reject()])
    assert trip.log[3:] == (["pay", "mail"] if again else UNDONE)


async def test_an_undo_that_was_cut_short_is_not_started_again_unasked(store):
    started = []

    async def undo():
        started.append(1)
        await asyncio.sleep(60)

    steps = [
        {"id": "a", "tool": tool(lambda: 1, name="a", undo=undo, timeout=0.5)},
        {"id": "b", "tool": tool(lambda: 1 / 0, name="b")},
    ]
    agent = Agent(ScriptedModel([call("c")]), [composite("c", "", inputs={}, steps=steps)], store=store)
    running = asyncio.create_task(agent.arun("Go", thread="t"))
    while not started:
        await asyncio.sleep(0.01)
    running.cancel()
    await asyncio.wait([running])
    (pending,) = (await agent.aresume("t")).pending
    assert (pending.tool, pending.reason, started) == ("a.undo", "outcome_unknown", [1])
