"""The least that an agent of this shape costs: two LangGraph nodes, a checkpoint after each, and a streamed request.

It has no schemas, validation, ledger, audit trail, redaction or error handling, and its tools run on the event loop.
"""

import os
import uuid

import aiohttp
import orjson
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from toolrig.graph.checkpoint import checkpointer_for
from toolrig.graph.state import State
from toolrig.tools.store import Store


def bare_agent(functions, limit):
    by_name, session = {one.__name__: one for one in functions}, aiohttp.ClientSession()
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"

    async def agent(state, runtime):
        body, text, calls = b'{"stream":true,"messages":[%b]}' % b",".join(runtime.context), [], []
        async with session.post(url, data=body) as response:
            lines = (await response.read()).split(b"\n\n")
        for event in (orjson.loads(line[6:]) for line in lines if line.startswith(b"data: {")):
            for choice in event["choices"]:
                text.append(choice["delta"].get("content", ""))
                for piece in choice["delta"].get("tool_calls", ()):
                    calls += [piece] * ("id" in piece)
                    calls[-1]["function"]["arguments"] += "" if "id" in piece else piece["function"]["arguments"]
        runtime.context.append(orjson.dumps({"role": "assistant", "tool_calls": calls}))
        parsed = [
            {"id": one["id"], "name": one["function"]["name"], "args": orjson.loads(one["function"]["arguments"])}
            for one in calls
        ]
        reply = AIMessage("".join(text), tool_calls=parsed)
        return Command(goto="tools" if calls else "__end__", update={"messages": [reply]})

    async def tools(state, runtime):
        results = []
        for call in state["messages"][-1].tool_calls:
            value = by_name[call["name"]](**call["args"])
            value = value if isinstance(value, str) else await value
            runtime.context.append(orjson.dumps({"role": "tool", "tool_call_id": call["id"], "content": value}))
            results.append(ToolMessage(value, tool_call_id=call["id"]))
        return Command(goto="agent", update={"messages": results})

    builder = StateGraph(State).add_node(agent).add_node(tools).add_edge(START, "agent")
    graph = builder.compile(checkpointer_for(Store("floor.db")))

    async def run(prompt, stream):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": limit}
        sent = [orjson.dumps({"role": "user", "content": prompt})]
        state = await graph.ainvoke({"messages": [("user", prompt)]}, config, context=sent, durability="sync")
        return state["messages"][-1].text

    return run
