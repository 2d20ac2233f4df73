"""LangGraph's own savers, on the store's connection and usable from any event loop."""

from typing import TYPE_CHECKING, Any, cast

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph

from toolrig.graph.checkpoint.sqlite import SqliteCheckpointer
from toolrig.graph.state import State, merge_messages
from toolrig.tools.store import Store
from toolrig.tools.store.engines.sqlite import Sqlite

if TYPE_CHECKING:
    from toolrig.tools.store.engines.postgres import Postgres


def checkpointer_for(store: Store) -> BaseCheckpointSaver[str]:
    if isinstance(store.engine, Sqlite):
        return SqliteCheckpointer(store.engine)
    from toolrig.graph.checkpoint.postgres import PostgresCheckpointer

    return PostgresCheckpointer(cast("Postgres", store.engine))


def stored_state(checkpointer: Any, thread: str) -> dict[str, Any]:
    """A thread's state at its latest checkpoint, counting an input that no node has taken in yet."""
    if not (saved := checkpointer.get_tuple({"configurable": {"thread_id": thread}})):
        return {"messages": []}
    values = saved.checkpoint["channel_values"]
    state = dict(_reader(checkpointer).get_state(saved.config).values)
    arriving = (values.get(START) or {}).get("messages", [])
    return {**state, "messages": merge_messages(state.get("messages", []), [arriving])}


def _reader(checkpointer: Any) -> Any:
    return StateGraph(State).add_node("read", lambda _: None).add_edge(START, "read").compile(checkpointer)
