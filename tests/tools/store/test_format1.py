"""Stores that commit 0242a9e wrote open whole, and their threads go on."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from support.format1 import CUSTOMER, MANAGER, SCRIPTS, make_agent
from toolrig.testing import call

SAVED = Path(__file__).with_name("format1")


@pytest.fixture
def old(store):
    if store.startswith("postgresql"):
        import psycopg

        with psycopg.connect(store) as connection:
            connection.execute((SAVED / "postgres.sql").read_text(encoding="utf-8"))
    else:
        shutil.copy(SAVED / "sqlite.db", store)
    return store


@pytest.mark.parametrize(
    ("thread", "finished", "effects", "answer"),
    [("approval", ["70", "noted"], [5], "Refunded."), ("plan", ["70", "noted"], [70], "Planned.")],
)
def test_what_waited_runs_once_and_what_had_finished_does_not(thread, finished, effects, answer, old):
    agent = make_agent(old, SCRIPTS[thread], ran := [])
    run = agent.get_run(thread, user=CUSTOMER)
    assert (run.status, sorted(one.text for one in run.calls)) == ("waiting", finished)
    assert agent.resume(thread, user=CUSTOMER).pending == run.pending
    assert (agent.resume(thread, [run.pending[0].approve()], user=MANAGER).answer, ran) == (answer, effects)


def test_a_graphs_client_answers_the_interrupt_that_it_was_shown(old):
    graph = make_agent(old, SCRIPTS["approval"], ran := []).graph
    config = {"configurable": {"thread_id": "approval", "user": MANAGER}}
    state = graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    assert (state["messages"][-1].text, ran) == ("Refunded.", [5])


@pytest.mark.parametrize(("thread", "effects"), [("approval", [5]), ("plan", [70])])
def test_what_waited_lets_a_message_pass(thread, effects, old):
    agent = make_agent(old, [None, call("refund", amount=effects[0]), "It waits.", "Paid."], ran := [])
    (pending,) = agent.get_run(thread, user=CUSTOMER).pending
    assert (pending.created < agent.threads(user=CUSTOMER)[0].updated, pending.expires) == (True, None)
    run = agent.run("Hello?", thread=thread, user=CUSTOMER)
    assert (run.answer, run.pending, ran) == ("It waits.", [pending], [])
    assert (agent.resume(thread, [pending.approve()], user=MANAGER).answer, ran) == ("Paid.", effects)


@pytest.mark.parametrize("approves", [False, True])
def test_an_unknown_outcome_still_waits_for_a_person(approves, old):
    agent = make_agent(old, [None, "Here.", "Sent."], ran := [])
    assert agent.run("Hello?", thread="unknown", user=CUSTOMER).answer == "Here."
    (pending,) = agent.resume("unknown", user=CUSTOMER).pending
    assert (pending.reason, ran) == ("outcome_unknown", [])
    run = agent.resume("unknown", [pending.approve() if approves else pending.reject()], user=CUSTOMER)
    assert (run.answer, ran) == ("Sent.", [9] * approves)


def test_a_large_result_is_whole_and_its_thread_still_marked(old):
    agent = make_agent(old, [*SCRIPTS["large"], call("note", text="x")], [])
    run = agent.get_run("large", user=CUSTOMER)
    assert run.whole(run.calls[0]) == "销售 " * 6000 + "the end"
    assert agent.run("Note it", thread="large", user=CUSTOMER).pending[0].reason == "untrusted_content"


def test_an_old_thread_can_be_summarised(old):
    agent = make_agent(old, [None, call("light", on=True), "On."], ran := [])
    summary = [RemoveMessage(REMOVE_ALL_MESSAGES), ("user", "So far: on, off."), ("ai", "OK.")]
    agent.graph.update_state({"configurable": {"thread_id": "light", "user": CUSTOMER}}, {"messages": summary})
    assert (agent.run("Go", thread="light", user=CUSTOMER).answer, ran) == ("On.", [True])


def test_an_old_thread_that_is_rewound_repeats_no_write(old):
    graph = make_agent(old, SCRIPTS["light"], ran := []).graph
    config = {"configurable": {"thread_id": "light", "user": CUSTOMER}}
    for snapshot in list(graph.get_state_history(config))[1:5]:
        again = {"configurable": {**snapshot.config["configurable"], "user": CUSTOMER}}
        assert (graph.invoke(None, again)["messages"][-1].text, ran) == ("Off.", [])


@pytest.mark.integration
def test_workers_that_start_at_once_all_open_it(old):
    code = (
        "import sys; from toolrig import Store; store = Store(sys.argv[1]); print(flush=True); input();"
        "print(len(store.ledger.claims('light')), len(store.questions.waiting()))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", code, old], **pipes) for _ in range(4)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    assert [worker.communicate()[0] for worker in workers] == ["2 3\n"] * 4
