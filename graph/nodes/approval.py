"""The approval node: interrupts once, and records the decisions."""

from typing import Any, Literal

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from toolrig.graph.invocation import Invocation
from toolrig.graph.state import State
from toolrig.tools.errors import DecisionError
from toolrig.tools.threads.interrupts import interrupt_name, request, take_answer


async def approval(state: State, config: RunnableConfig, runtime: Runtime[Any]) -> Command[Literal["tools"]]:
    invocation, _ = await Invocation.enter(state, config)
    session, scope = invocation.session, (await invocation.exchange(state, runtime)).turn.scope
    waiting = scope.questions.undecided()
    name, is_resumed = interrupt_name(config, waiting), invocation.nodes == 1
    if is_resumed and (not waiting or session.memo.get("asked", name) != name):
        return Command(goto="tools")  # the thread has moved on since the client was shown this
    session.memo["asked"] = name
    session.end("waiting")
    answer = interrupt(request(session, invocation.refusal))
    try:
        if is_resumed:  # or it is the answer to an earlier interrupt of the graph around this one
            await take_answer(session, scope, config, answer)
    except DecisionError as error:
        invocation.refusal = error  # raising would leave a server's thread in error for good
    return Command(goto="tools")
