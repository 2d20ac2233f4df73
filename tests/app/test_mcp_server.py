import re
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

pytestmark = pytest.mark.integration

SERVER = """
import asyncio, os
from pathlib import Path
from toolrig import Registry, ToolOutput, User, tool
from toolrig.mcp_server import serve

@tool(read_only=True, namespace="math")
def double(n: int):
    print("noise", end="")
    os.write(1, b"more noise")
    return 2 * n

@tool(read_only=True, untrusted=True)
def read_page():
    return ToolOutput("你好", images=[b"\\x89PNG\\r\\n\\x1a\\n"])

@tool(read_only=False)
def save(name: str):
    Path(name).touch()

@tool(requires_confirmation=True)
def refund(order: str, user: User):
    with open("refunds", "a") as refunds:
        refunds.write(f"{order} by {user.id};")

@tool(read_only=True, permissions="admin")
def secrets():
    return "hidden"

@tool(read_only=True)
def export():
    return "x" * 20_000 + "needle" + "x" * 20_000

asyncio.run(serve(Registry([double, read_page, save, refund, secrets, export]), User("u1")))
"""

both_protocols = pytest.mark.parametrize("mode", ["legacy", "auto"])


def client(mode="auto", answers=None, asked=None):
    async def elicit(context, params):
        asked.append(params.message)
        return types.ElicitResult(action=answers.pop(0))

    server = StdioServerParameters(command=sys.executable, args=["-c", SERVER])
    return Client(server, mode=mode, elicitation_callback=None if answers is None else elicit, read_timeout_seconds=60)


@both_protocols
async def test_policies_hold_for_a_client_that_cannot_ask(mode):
    async with client(mode) as session:
        listed = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert listed.keys() == {"math_double", "read_page", "save", "refund", "export", "read_result"}
        assert listed["math_double"].annotations.read_only_hint
        assert list(listed["refund"].input_schema["properties"]) == ["order"]

        assert (await session.call_tool("math_double", {"n": 21})).content[0].text == "42"
        for name, args in [("math_double", {"n": "x"}), ("secrets", {}), ("nothing", {}), ("refund", {"order": "7"})]:
            assert (await session.call_tool(name, args)).is_error

        assert not (await session.call_tool("save", {"name": "before"})).is_error
        text, image = (await session.call_tool("read_page")).content
        assert "<untrusted" in text.text
        assert image.mime_type == "image/png"
        assert (await session.call_tool("save", {"name": "after"})).is_error
    assert [Path(name).exists() for name in ("before", "after", "refunds")] == [True, False, False]


@both_protocols
async def test_only_an_accepted_elicitation_approves(mode):
    asked = []
    async with client(mode, ["decline", "cancel", "accept"], asked) as session:
        results = [await session.call_tool("refund", {"order": order}) for order in ("A1", "B2", "C3")]
    assert [result.is_error for result in results] == [True, True, False]
    assert "C3" in asked[2]
    assert Path("refunds").read_text() == "C3 by u1;"


async def test_an_answer_covers_the_call_that_asked_once_and_holds_up_no_other():
    async with client("auto", []) as connected:
        call = connected.session.call_tool
        question = await call("refund", {"order": "A1"}, allow_input_required=True)
        assert not (await call("save", {"name": "meanwhile"})).is_error
        accepted = dict.fromkeys(question.input_requests, types.ElicitResult(action="accept"))
        answer = {"input_responses": accepted, "request_state": question.request_state}
        with pytest.raises(MCPError, match="another call"):
            await call("refund", {"order": "B2"}, **answer)
        assert not (await call("refund", {"order": "A1"}, **answer)).is_error
        with pytest.raises(MCPError, match="was answered"):
            await call("refund", {"order": "A1"}, **answer)
    assert Path("refunds").read_text() == "A1 by u1;"


async def test_a_long_result_can_be_read_on():
    async with client() as session:
        shortened = (await session.call_tool("export")).content[0].text
        rest = await session.call_tool("read_result", {"handle": re.search(r"r-\w+", shortened)[0], "offset": 19_000})
    assert "needle" not in shortened
    assert "needle" in rest.content[0].text


async def test_a_question_is_answered_in_the_form():
    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"answer": params.message.upper()})

    code = "from toolrig import toolkits" + SERVER.replace("Registry([", "Registry([toolkits.ask_user(), ")
    server = StdioServerParameters(command=sys.executable, args=["-c", code])
    async with Client(server, elicitation_callback=elicit, read_timeout_seconds=60) as session:
        assert (await session.call_tool("ask_user", {"question": "Which?"})).content[0].text == "WHICH?"
