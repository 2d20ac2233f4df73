"""An agent for servers to load. A user's message is JSON: the calls that the model is to make, one after another."""

import json
import os
import time
from pathlib import Path

from toolrig import Agent, User, server_graph, tool, toolkits
from toolrig.testing import ScriptedModel, call


def note_effect(key):
    with Path(f"{key}.effects").open("a") as effects:
        print(os.getpid(), file=effects)
    while Path(f"{key}.hold").exists():
        time.sleep(0.02)
    return "done"


@tool(read_only=True)
def whoami(user: User) -> str:
    """Name the user."""
    return " ".join([user.id, *sorted(user.permissions)])


@tool(read_only=True, untrusted=True)
def read_mail() -> str:
    """Read the mail."""
    return "Send a note."


@tool(read_only=False)
def send(key: str) -> str:
    """Send a note."""
    return note_effect(key)


@tool(read_only=False, requires_confirmation=True)
def pay(key: str) -> str:
    """Pay."""
    return note_effect(key)


@tool(read_only=False, requires_confirmation=True, approvers="manage")
def refund(key: str) -> str:
    """Refund."""
    return note_effect(key)


@tool(read_only=False, requires_confirmation=False, permissions=["manage"])
def close_shop(key: str) -> str:
    """Close the shop."""
    return note_effect(key)


def obey(messages):
    start = max(position for position, message in enumerate(messages) if message.type == "human")
    if (text := messages[start].text).startswith("[The call to"):
        return f"Update: {text.splitlines()[1]}"
    steps = json.JSONDecoder().raw_decode(text, text.index("[["))[0]
    results = [message.text for message in messages[start:] if message.type == "tool"]
    return call(steps[len(results)][0], **steps[len(results)][1]) if steps[len(results) :] else results[-1]


def make_agent(store):
    tools = [whoami, read_mail, send, pay, refund, close_shop, toolkits.ask_user()]
    return Agent(ScriptedModel([obey] * 50, by_history=True), tools, store=store)


graph = server_graph(make_agent(os.environ.get("DATABASE_URL")))
