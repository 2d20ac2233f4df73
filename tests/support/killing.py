"""Payment runs in real processes, which are killed or made to race. Each effect is a line in a log file.

As a script it takes a function's name and its arguments as JSON. It forks each process, which saves seconds of imports.
"""

import itertools
import json
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

from langgraph.types import Command

from support.hosts import HOSTS
from toolrig import Agent, CallContext, DecisionError, ThreadAccessError, ThreadBusyError, User, composite, tool
from toolrig.testing import ScriptedModel, call
from toolrig.tools.calls import meta
from toolrig.tools.pipeline.scope import ENCLOSING

CUSTOMER, MANAGER = User("c1"), User("m1", {"pay"})


def make_agent(store, log, mode, step=lambda: None):
    """It pays for the orders a and b. The mode says how: with which option, or through which host."""
    asks = mode in ("confirm", "sub-agent", *HOSTS)
    approvers = "pay" if mode.startswith("deferred") else None

    @tool(read_only=False, idempotent=mode == "idempotent", requires_confirmation=asks or None, approvers=approvers)
    def pay(order: str, ctx: CallContext):
        step()
        with Path(log).open("a") as file:
            file.write(f"{ctx.thread.partition('/')[0]} {order} {ctx.idempotency_key}\n")
        step()
        time.sleep(0.005)
        return "paid"

    plan = call("run_plan", steps=[{"id": "b", "tool": "pay", "args": {"order": "b"}}])
    script, tools = [call("pay", order="a"), plan, "ok"], [pay]
    if mode.endswith("sub-agent"):
        sub = Agent(ScriptedModel(script, by_history=True), tools, store=":memory:")
        script, tools = [call("sub", task="pay"), "ok"], [sub.as_tool("sub", "Pays.")]
    elif mode == "undo":
        undone = tool(
            pay, undo=lambda: pay("b", SimpleNamespace(thread=ENCLOSING.get().batch.scope.thread, idempotency_key="-"))
        )
        steps = [
            {"id": "a", "tool": undone, "args": {"order": "a"}},
            {"id": "z", "tool": tool(lambda: 1 / 0, name="z", read_only=True)},
        ]
        script, tools = [call("both"), "ok"], [composite("both", "", inputs={}, steps=steps)]
    if approvers:
        wanted = script[:1] if mode.endswith("sub-agent") else [call("pay", order="a"), call("pay", order="b")]
        script = [lambda messages: wanted if messages[-1].type == "human" and not late(messages) else "ok"] * 20
    agent = Agent(ScriptedModel(script, by_history=True), tools, store=store)
    agent.chats = bool(approvers)
    if mode in HOSTS:  # the agent only lends its store and its checkpointer
        agent.host = HOSTS[mode](
            ScriptedModel(script, by_history=True), tools, agent.graph.checkpointer, store=agent.store
        )
    return agent


def late(messages):
    """The slots of the results that the model was told after it had gone on. Until then it sends its calls again."""
    return [meta(one)["late"] for one in messages if "late" in meta(one)]


def effects(log, thread):
    """The order and idempotency key of each payment that a thread made."""
    lines = Path(log).read_text().splitlines() if Path(log).exists() else []
    return [line.split()[1:] for line in lines if line.split()[0] == thread]


def finish(agent, log, thread):
    """Take a thread to its end as a careful person would, who checks before repeating a payment that is in doubt."""
    if hasattr(agent, "host"):
        return finish_in_host(agent.host, log, thread)
    user, approver = (CUSTOMER, MANAGER) if agent.chats else (None, None)
    run = agent.run("pay", thread=thread, request_id=thread, user=user)
    if agent.chats:
        run = agent.run("Well?", thread=thread, user=user)
    while run.pending or run.status == "waiting":
        paid = [order for order, _ in effects(log, thread)]
        doubted = [one.id for one in run.pending if one.reason == "outcome_unknown" and order_of(one) in paid]
        decisions = [one.reject("Paid.") if one.id in doubted else one.approve() for one in run.pending]
        run = agent.resume(thread, decisions, user=approver)
    assert run.answer == "ok", run
    assert sorted(late(run.messages)) == sorted({meta(one).get("waiting") for one in run.messages} - {None})
    assert bool(late(run.messages)) == agent.chats
    return None


def order_of(pending):
    return "b" if pending.tool == "pay.undo" else pending.args["order"]


def finish_in_host(graph, log, thread):
    config = {"configurable": {"thread_id": thread}}
    stored = graph.get_state(config)
    state = graph.invoke(None if stored.values.get("messages") or stored.tasks else {"messages": "pay"}, config)
    while asked := state.get("__interrupt__"):
        paid = [order for order, _ in effects(log, thread)]
        actions = asked[0].value["action_requests"]
        decisions = [
            {
                "id": one["id"],
                "type": "reject" if one["args"]["order"] in paid and one["reason"] == "outcome_unknown" else "approve",
            }
            for one in actions
        ]
        state = graph.invoke(Command(resume={"decisions": decisions}), config)
    assert state["messages"][-1].text == "ok", state


def die_at(point, store, log, mode):
    """The points are the moments before and after each effect and each write to the store."""
    points = itertools.count(1)

    def step():
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def around(function):
        def stepped(*args, **kwargs):
            step()
            result = function(*args, **kwargs)
            step()
            return result

        return stepped

    agent = make_agent(store, log, mode, step)
    engine, saver = agent.store.engine, agent.graph.checkpointer
    engine.write, saver.put, saver.put_writes = around(engine.write), around(saver.put), around(saver.put_writes)
    finish(agent, log, f"t{point}")


def start(function, *args):
    process = multiprocessing.get_context("fork").Process(target=function, args=args)
    process.start()
    return process


def exit_code(process):
    process.join(120)
    return process.exitcode


def recover(store, log, mode, threads):
    agent = make_agent(store, log, mode)
    with ThreadPoolExecutor(8) as pool:  # PostgreSQL takes half a second to give up on each dead process
        list(pool.map(lambda thread: finish(agent, log, thread), threads))


def kill_at_every_point(store, log, mode):
    """One thread for each point, killed there. Another process then finishes them all. Returns their names."""
    threads = []
    for point in itertools.count(1):
        if (code := exit_code(start(die_at, point, store, log, mode))) != -signal.SIGKILL:
            assert code == 0
            break
        threads.append(f"t{point}")
    assert exit_code(start(recover, store, log, mode, threads)) == 0
    return threads


def race(store, log, rounds, racers, mode="confirm"):
    """Several processes send the same approval at once. Returns how many of them got through, in each round."""

    def pause(thread):
        agent = make_agent(store, log, mode)
        getattr(agent, "host", agent.graph).invoke({"messages": "pay"}, {"configurable": {"thread_id": thread}})

    def resume(thread, barrier):
        agent = make_agent(store, log, mode)
        approval = next(one for one in agent.pending() if one.thread == thread).approve()
        barrier.wait()
        try:
            if mode in HOSTS:
                agent.host.invoke(
                    Command(resume={"decisions": [approval.model_dump()]}), {"configurable": {"thread_id": thread}}
                )
            else:
                agent.resume(thread, [approval])
        except (ThreadBusyError, DecisionError):
            sys.exit(7)

    winners = []
    for thread in (f"t{n}" for n in range(rounds)):
        assert exit_code(start(pause, thread)) == 0
        barrier = multiprocessing.Barrier(racers)
        codes = [exit_code(process) for process in [start(resume, thread, barrier) for _ in range(racers)]]
        assert set(codes) <= {0, 7}
        winners.append(codes.count(0))
    return winners


def race_to_decide(store, log, rounds):
    """Two managers approve a deferred payment while the customer withdraws it, and writes. Returns who got through."""

    def defer(thread):
        for message in ("pay", "Well?"):
            make_agent(store, log, "deferred").run(message, thread=thread, user=CUSTOMER)

    def act(thread, barrier, action):
        agent = make_agent(store, log, "deferred")
        pending = agent.get_run(thread, user=CUSTOMER).pending[0]
        barrier.wait()
        while True:
            try:
                if action == "write":
                    agent.run("Hello?", thread=thread, user=CUSTOMER)
                elif action == "withdraw":
                    agent.resume(thread, [pending.reject()], user=CUSTOMER)
                else:
                    agent.resume(thread, [pending.approve()], user=MANAGER)
                return
            except ThreadBusyError:
                time.sleep(0.01)
            except (DecisionError, ThreadAccessError):
                sys.exit(7)

    winners, actions = [], ["approve", "withdraw", "approve", "write"]
    for thread in (f"t{n}" for n in range(rounds)):
        assert exit_code(start(defer, thread)) == 0
        barrier = multiprocessing.Barrier(len(actions))
        actions.append(actions.pop(0))
        codes = [exit_code(process) for process in [start(act, thread, barrier, action) for action in actions]]
        assert set(codes) <= {0, 7}
        winners.append(sorted(action for action, code in zip(actions, codes, strict=True) if not code))
    return winners


if __name__ == "__main__":
    import langgraph.checkpoint.postgres  # noqa: F401

    import toolrig.middleware  # noqa: F401

    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
