"""The graph's state. Who asked, and what was approved, are in the store instead, where no client can set them."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired, Self, get_type_hints

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
)
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from typing_extensions import TypedDict  # pydantic, which servers use for the schemas, refuses the stock one on 3.11

from toolrig.tools.calls import META, is_from_user, meta
from toolrig.tools.util.serialise import digest

_USUAL = (AIMessage, ToolMessage, HumanMessage)


class _Merged(list[BaseMessage]):
    """Messages, with at least all their ids, so that a merge need not go through them again."""

    ids: set[str | None]


def merge_messages(current: list[BaseMessage], writes: Sequence[Any]) -> list[BaseMessage]:
    """Like `add_messages`, except that a result goes before what the user has written since its call."""
    merged = _Merged(current)
    merged.ids = ids = current.ids if isinstance(current, _Merged) else {message.id for message in merged}
    for write in writes:
        for given in write if isinstance(write, list) else [write]:
            message = given if type(given) in _USUAL else convert_to_messages([given])[0]
            # Writes are replayed whenever the thread is read, so a missing id must come out the same each time.
            if not message.id:
                message.id = digest(len(merged), merged and merged[-1].id, message.content)
            if message.type == "remove":
                merged[:] = [] if message.id == REMOVE_ALL_MESSAGES else [one for one in merged if one.id != message.id]
            elif message.id in ids and (position := _position(merged, message.id)) is not None:
                merged[position] = message
            else:
                merged.insert(_place(merged, message), message)
                ids.add(message.id)
    return merged


def _position(messages: list[BaseMessage], id: str) -> int | None:
    return next((position for position in reversed(range(len(messages))) if messages[position].id == id), None)


def _place(messages: list[BaseMessage], message: BaseMessage) -> int:
    end = len(messages)
    if isinstance(message, ToolMessage):
        while end and messages[end - 1].type not in ("ai", "tool"):
            end -= 1
    elif "late" in meta(message):
        while end and is_from_user(messages[end - 1]):
            end -= 1
    return end or len(messages)


class MessagesChannel(DeltaChannel[Any]):
    """A fork stores the messages whole, and `langgraph dev` gives those back as dicts."""

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        if any(isinstance(message, dict) for message in channel.value):
            channel.value = messages_from_dict(
                [{"type": dict(one)["type"], "data": dict(one)} for one in channel.value]
            )
        return channel


# Only each step's new messages are stored. A snapshot would copy them all again, and reopening is as fast without.
Messages = Annotated[list[AnyMessage], MessagesChannel(merge_messages, snapshot_frequency=1_000_000)]


class Input(TypedDict):
    messages: Messages


class Output(Input):
    stop_reason: NotRequired[str | None]
    structured_response: NotRequired[Any]


class Paused(TypedDict):
    """A reply's calls while some wait: the results of the others by slot, and what those that wait have spent."""

    reply: str
    finished: dict[str, dict[str, Any]]
    spent: NotRequired[dict[str, Any]]


class State(Output):
    paused: NotRequired[Paused | None]


def extended(schema: Any, extra: Any) -> Any:
    """One of the graph's schemas, with the keys of the program's own."""
    if extra is None:
        return schema
    own, added = (get_type_hints(one, include_extras=True) for one in (schema, extra))
    reserved = get_type_hints(State)
    keys = {**{name: hint for name, hint in added.items() if name not in reserved}, **own}
    return TypedDict(schema.__name__, keys, total=False)  # type: ignore[operator]


def new_id() -> str:
    return secrets.token_hex(16)


def with_ids(update: Any) -> Any:
    """A state update whose messages all have ids, so that two with the same text are told apart."""
    if not isinstance(update, dict) or not isinstance(given := update.get("messages"), list):
        return update
    messages = [one if one.id else one.model_copy(update={"id": new_id()}) for one in convert_to_messages(given)]
    return {**update, "messages": messages}


def note(text: str) -> HumanMessage:
    """A remark from Toolrig to the model, which does not start a turn."""
    return HumanMessage(text, id=new_id(), response_metadata={META: {"note": True}})


def is_answer(message: BaseMessage) -> bool:
    """Whether the message ends its turn with an answer."""
    notes = meta(message)
    if "answer" in notes or "sent_back" in notes:
        return "sent_back" not in notes
    if not isinstance(message, AIMessage) or message.tool_calls:
        return False
    return bool(message.text.strip()) and "finish" not in notes and "problem" not in notes


def open_reply(messages: Sequence[BaseMessage]) -> int | None:
    """The position of the model's latest reply, if its calls have no results yet."""
    answered = set()
    for position in reversed(range(len(messages))):
        message = messages[position]
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage) and meta(message):
            return position if any(call["id"] not in answered for call in message.tool_calls) else None
    return None


def paused_reply(state: Mapping[str, Any]) -> Paused | None:
    """What has come of the latest reply's calls, if some of them wait."""
    paused: Paused | None = state.get("paused")
    position = open_reply(state["messages"]) if paused else None
    return paused if paused and position is not None and state["messages"][position].id == paused["reply"] else None
