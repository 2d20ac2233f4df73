import asyncio
import contextlib

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ensure_config

from toolrig import Agent, tool
from toolrig.graph.checkpoint.recall import MIN_WRITES
from toolrig.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}


@tool(read_only=True)
def double(n: int):
    return 2 * n


def echo(store):
    """It answers with all that the user has written, as it is sent it."""

    def said(messages):
        return " ".join(one.text for one in messages if one.type == "human")

    return Agent(ScriptedModel([said] * 100), store=store)


def chat(agent, words):
    return [agent.run(word, thread="t") for word in words][-1]


WORDS = [f"w{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"][:MIN_WRITES]


def test_a_turn_of_a_long_thread_decodes_only_what_is_new(store):
    agent = echo(store)
    before, after = chat(agent, WORDS), chat(agent, ["next"])
    assert after.answer == " ".join([*WORDS, "next"])
    assert after.messages[0] is before.messages[0]
    assert after.messages == echo(store).get_run("t").messages


def test_turns_of_another_process_are_seen(store):
    agent = echo(store)
    chat(agent, WORDS)
    chat(echo(store), ["there"])
    assert chat(agent, ["here"]).answer == " ".join([*WORDS, "there", "here"])


@pytest.mark.parametrize(
    "change",
    [lambda message: setattr(message, "content", "changed"), lambda message: message.response_metadata.clear()],
)
def test_changing_a_returned_message_does_not_change_the_thread(change):
    agent = echo("runs.db")
    change(chat(agent, WORDS).messages[0])
    run = chat(agent, ["next"])
    assert run.answer == " ".join([*WORDS, "next"])
    assert run.messages == echo("runs.db").get_run("t").messages


def test_a_fork_of_a_long_thread_lacks_what_came_after_it(store):
    agent = echo(store)
    chat(agent, WORDS)
    fork = agent.graph.get_state(CONFIG).config
    chat(agent, ["one", "two"])
    assert agent.graph.invoke({"messages": "other"}, fork)["messages"][-1].text == " ".join([*WORDS, "other"])
    assert chat(agent, ["last"]).answer == " ".join([*WORDS, "other", "last"])


def test_a_deleted_thread_starts_empty(store):
    agent = echo(store)
    chat(agent, WORDS)
    agent.delete_thread("t")
    assert chat(agent, ["new", "again"]).answer == "new again"


def test_a_step_of_reads_is_two_commits_and_its_audit_line_is_in_before_the_model_is_asked_again():
    def commits(steps):
        seen, statements = [], []
        script = [*(call("double", n=n) for n in range(steps)), lambda _: seen.extend(agent.audit()) or "ok"]
        agent = Agent(ScriptedModel(script), [double], store=f"{steps}.db")
        with agent.store.engine.connection(lambda connection: connection.set_trace_callback(statements.append)):
            pass
        agent.run("hi")
        assert len(seen) == steps
        return statements.count("COMMIT")

    assert commits(4) - commits(3) == 2


def test_a_reply_is_kept_when_a_stream_closes_before_its_checkpoint():
    agent = Agent(ScriptedModel([call("double", n=2), "ok"]), [double])

    async def first_update():
        updates = agent.graph.astream({"messages": "hi"}, CONFIG, stream_mode="updates")
        async with contextlib.aclosing(updates):
            return await anext(updates)

    assert "agent" in asyncio.run(first_update())
    run = agent.resume("t")
    assert (run.answer, [one.view for one in run.calls]) == ("ok", ["4"])


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_hook_finds_the_nodes_config_and_callbacks_hear_of_each_node(is_watched):
    nodes, heard = [], []

    class Hook:
        async def before_model(self):
            nodes.append(ensure_config()["metadata"]["langgraph_node"])

    class Watcher(BaseCallbackHandler):
        def on_chain_start(self, *args, name, **kwargs):
            heard.append(name)

    agent = Agent(ScriptedModel([call("double", n=2), "ok"]), [double], hooks=[Hook()])
    assert agent.run("hi", config={"callbacks": [Watcher()] * is_watched}).answer == "ok"
    assert nodes == ["agent", "agent"]
    assert heard == ["toolrig", "agent", "tools", "agent"] * is_watched
