"""Runs that are cancelled and threads that are pruned, in real processes. It is used as `support.killing` is."""

import asyncio
import contextlib
import itertools
import json
import multiprocessing
import random
import signal
import sys
import time
from pathlib import Path

from support import killing
from support.killing import exit_code, make_agent, start
from toolrig import Agent, ThreadNotFoundError
from toolrig.testing import ScriptedModel, call
from toolrig.tools.pipeline.scope import ENCLOSING


def cancelling_agent(store, log, mode, step=lambda: None):
    """Its run is cancelled at the start of each payment, and then resumed."""
    seen = set()

    def cancel_first():
        if (inside := ENCLOSING.get()).key not in seen:
            seen.add(inside.key)
            assert agent.cancel(inside.batch.outermost.scope.thread)
        step()

    def resuming(method, resume):
        def go(*args, **options):
            run = method(*args, **options)
            while run.reason == "cancelled":
                run = resume(run.thread)
            return run

        return go

    agent = make_agent(store, log, mode, cancel_first)
    agent.run, agent.resume = resuming(agent.run, agent.resume), resuming(agent.resume, agent.resume)
    return agent


def kill_cancelled_runs(store, log, mode):
    killing.make_agent = cancelling_agent
    return killing.kill_at_every_point(store, log, mode)


def cancel_at_random(store, log, orders):
    """One process pays for each order in two halves, while two others cancel it. Returns how often that stopped it."""

    async def pay(order: int):
        for half in "ab":
            with Path(log).open("a") as file:
                print(f"{order}{half}", file=file)
            await asyncio.sleep(0.02)

    def agent():
        script = [*(call("pay", order=order) for order in range(orders)), "ok"]
        return Agent(ScriptedModel(script, by_history=True, latency=0.01), [pay], store=store, max_steps=orders + 1)

    def cancel(seed):
        own, chance = agent(), random.Random(seed)
        while not done.wait(chance.uniform(0, 0.1)):
            with contextlib.suppress(ThreadNotFoundError):
                own.cancel("t")

    done, stops = multiprocessing.Event(), 0
    others = [start(cancel, seed) for seed in range(2)]
    try:
        run = (runner := agent()).run("pay", thread="t")
        while run.reason == "cancelled":
            run, stops = runner.resume("t"), stops + 1
    finally:
        done.set()
    assert (run.answer, [exit_code(one) for one in others]) == ("ok", [0, 0]), run
    return stops


def chatting(store):
    return Agent(ScriptedModel(["one", "two"], by_history=True), store=store)


def texts(agent, thread):
    return " ".join(one.text for one in agent.get_run(thread).messages)


def kill_prunes(store):
    """Returns what each thread holds after its prune was killed and a message came."""
    killing.make_agent = lambda store, *_: chatting(store)
    killing.finish = lambda agent, *_: agent.prune(0)
    agent, held = chatting(store), []
    for point in itertools.count(1):
        agent.run("Old", thread="t")
        if exit_code(start(killing.die_at, point, store, "", "")) != -signal.SIGKILL:
            return held
        agent.run("New", thread="t")
        held.append(texts(agent, "t"))
        assert agent.prune(0) == ["t"]
    return None


def race_prunes(store, rounds):
    """Two processes prune while a third sends a message. Returns what the thread holds after each round."""

    def prune(barrier, since):
        agent = chatting(store)
        agent.threads()
        barrier.wait()
        time.sleep(random.uniform(0, 0.01))
        agent.prune(time.time() - since)

    agent, held = chatting(store), []
    for round in range(rounds):
        agent.run("Old", thread="t")
        barrier, since = multiprocessing.Barrier(3), time.time() + 0.01
        time.sleep(0.03)
        others = [start(prune, barrier, since) for _ in range(2)]
        barrier.wait()
        time.sleep(round * 0.001)
        agent.run("New", thread="t")
        assert [exit_code(one) for one in others] == [0, 0]
        held.append(texts(agent, "t"))
        agent.delete_thread("t")
    return held


if __name__ == "__main__":
    import langgraph.checkpoint.postgres  # noqa: F401

    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
