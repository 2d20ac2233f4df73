"""The entry point for LangGraph servers: Studio's `langgraph dev`, and Aegra."""

from toolrig.agent import Agent
from toolrig.graph.builder import Graph, build_graph


def server_graph(agent: Agent) -> Graph:
    """The agent's graph, for a server that keeps the checkpoints itself. Name it in `langgraph.json`.

    The agent's store still keeps the ledger, the approvals and the audit trail, so every worker must share it.
    Tools get the agent's `memory` or, if it has none, the server's own store.
    """
    agent.store.engine.inline = False  # servers refuse blocking calls on their loop
    return build_graph(agent.config, None, agent.graph.memory)
