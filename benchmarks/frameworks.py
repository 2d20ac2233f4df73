"""The same agent in each framework, with default settings. As a script, it measures one framework in this process.

Each builder takes plain functions and gives `await run(prompt, stream)`, which returns the answer. With `delegates`,
the functions belong to a sub-agent, which is the agent's one tool.
"""

import asyncio
import gc
import json
import os
import statistics
import sys
import time
import uuid
from functools import partial
from pathlib import Path

LIMIT = 100_000  # on steps, which every framework caps well below 200 by default
CALLS = []


def lookups():
    def make(n):
        def lookup(key: str) -> str:
            """Look up a record by its key."""
            CALLS.append(n)
            return f"{key[:20]:<24}" + "0123456789" * 100

        lookup.__name__ = lookup.__qualname__ = f"lookup_{n}"
        return lookup

    return [make(n) for n in range(15)]


def as_helper(run):
    """The peers' documented way to delegate is a tool that runs the other agent."""

    async def helper(task: str) -> str:
        """Does a task."""
        return await run(task, False)

    return helper


async def toolrig(functions, delegates, read_only=True, through_graph=False):
    from toolrig import Agent

    agent = Agent("bench", functions, policies={"*": {"read_only": read_only}}, max_steps=LIMIT)
    if delegates:
        agent = Agent("bench", [agent.as_tool("helper", "Does a task.")], max_steps=LIMIT)

    async def run(prompt, stream):
        if through_graph:
            return await through_langgraph(agent.graph, prompt, stream)
        if stream:
            return "".join([event.text async for event in agent.astream(prompt) if event.type == "text"])
        return (await agent.arun(prompt)).answer

    return run


async def through_langgraph(graph, prompt, stream):
    arguments = (
        {"messages": [("user", prompt)]},
        {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": LIMIT},
    )
    if stream:
        chunks = graph.astream(*arguments, stream_mode="messages")
        return "".join([message.text async for message, _ in chunks if message.type != "tool"])
    return (await graph.ainvoke(*arguments))["messages"][-1].text


async def langchain(functions, delegates, durable=False, with_middleware=False):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    saver, middleware = None, []
    if durable:
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        saver = AsyncSqliteSaver(await aiosqlite.connect("runs.db"))
    if with_middleware:
        from toolrig import Middleware

        middleware = [Middleware(store="toolrig.db", policies={"*": {"read_only": True}})]
    if delegates:
        functions = [as_helper(await langchain(functions, False, durable, with_middleware))]
    graph = create_agent(ChatOpenAI(model="bench"), functions, middleware=middleware, checkpointer=saver)
    return lambda prompt, stream: through_langgraph(graph, prompt, stream)


async def pydantic_ai(functions, delegates):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel

    if delegates:
        functions = [as_helper(await pydantic_ai(functions, False))]
    agent, limits = Agent(OpenAIChatModel("bench"), tools=functions), UsageLimits(request_limit=LIMIT)

    async def run(prompt, stream):
        if not stream:
            return (await agent.run(prompt, usage_limits=limits)).output
        async with agent.run_stream(prompt, usage_limits=limits) as result:
            return "".join([text async for text in result.stream_text(delta=True, debounce_by=None)])

    return run


async def openai_agents(functions, delegates):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)  # or it would upload traces to OpenAI
    if delegates:
        functions = [as_helper(await openai_agents(functions, False))]
    model = agents.OpenAIChatCompletionsModel("bench", AsyncOpenAI())
    agent = agents.Agent("bench", model=model, tools=[agents.function_tool(one) for one in functions])

    async def run(prompt, stream):
        if not stream:
            return (await agents.Runner.run(agent, prompt, max_turns=LIMIT)).final_output
        result = agents.Runner.run_streamed(agent, prompt, max_turns=LIMIT)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return run


async def floor(functions, delegates):
    from floor import bare_agent

    return bare_agent([as_helper(bare_agent(functions, LIMIT))] if delegates else functions, LIMIT)


FRAMEWORKS = {
    "Toolrig": toolrig,
    "LangChain": langchain,
    "LangChain, durable": partial(langchain, durable=True),
    "Pydantic AI": pydantic_ai,
    "OpenAI Agents": openai_agents,
    "Toolrig, agent.graph": partial(toolrig, through_graph=True),
    "Toolrig, write tools": partial(toolrig, read_only=False),
    "Toolrig, Middleware in durable LangChain": partial(langchain, durable=True, with_middleware=True),
    "Bare LangGraph": floor,
}


def stored_bytes():
    """The size of the store, with its write-ahead log folded in."""
    import sqlite3

    for path in Path().rglob("runs.db"):
        ((pages, size),) = sqlite3.connect(path).execute("SELECT * FROM pragma_page_count, pragma_page_size")
        return pages * size
    return 0


async def measure(name, prompt, calls, repeats, at_once=1, stream=False, warm_up=None, delegates=False):
    """The median CPU time of this process, over all its threads, for `at_once` runs together."""
    run = await FRAMEWORKS[name](lookups(), delegates)
    for _ in range(3 if warm_up else 0):
        await run(warm_up, stream)
    times, before = [], stored_bytes()
    for _ in range(repeats):
        CALLS.clear()
        if warm_up:
            gc.collect()
        start = time.process_time()
        answers = await asyncio.gather(*(run(prompt, stream) for _ in range(at_once)))
        times.append(time.process_time() - start)
        assert all(answer.startswith("done") for answer in answers), answers
        assert len(CALLS) == calls * at_once, len(CALLS)
    print(json.dumps({"cpu": statistics.median(times), "stored": (stored_bytes() - before) / repeats}), flush=True)
    os._exit(0)  # aiosqlite's thread would keep the process alive


if __name__ == "__main__":
    asyncio.run(measure(**json.loads(sys.argv[1])))
