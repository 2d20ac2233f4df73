"""A call, and its result."""

import contextlib
import json
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from toolrig.tools.decisions import Pending
from toolrig.tools.errors import ERROR_TYPES, ToolError, ToolExecutionError
from toolrig.tools.safety.untrusted import unwrap, wrap
from toolrig.tools.util.serialise import digest, jsonable, to_json

if TYPE_CHECKING:  # LangChain is slow to import, and listing a store's threads needs none of it
    from langchain_core.messages import BaseMessage, ToolMessage
    from langchain_core.tools import BaseTool

META = "toolrig"
_DECIMAL = re.compile(r'\{"\$decimal":("[^"]*")\}')


class Slot(str):
    """A call's identity in its thread, as in "9f2c.0/total": its reply's key, its index, and the steps that lead to it.

    The key is random, so a slot is the same wherever the reply stands in the history, and never another call's.
    """

    @classmethod
    def of(cls, key: str | int, index: int) -> "Slot":
        return cls(f"{key}.{index}")

    def step(self, name: str) -> "Slot":
        return Slot(f"{self}/{name}")

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]

    @property
    def top(self) -> str:
        """The slot of the reply's own call that this one is, or is a step of."""
        return self.partition("/")[0]

    @property
    def index_in_reply(self) -> int:
        return int(self.top.partition(".")[2])

    @property
    def parent(self) -> str:
        return self.rpartition("/")[0]

    @property
    def depth(self) -> int:
        return self.count("/")


@dataclass(slots=True)
class Call:
    """A request to run a tool.

    Attributes:
        slot: A `Slot`'s text.
        reply: The id of the message that holds it, or "" outside a conversation.
        fault: Why it cannot run, if that is known already.
        origin: Who sent it. Sandboxed code, and a call started early, can ask nobody and write nothing.
        declared: The tool, where a composite's author gave it. The run need not offer it.
        template: The arguments as a composite's author wrote them.
        needs_outcome: What follows depends on whether it took effect, so a person is asked if that is unknown.
    """

    id: str
    name: str
    args: Any
    slot: str = ""
    reply: str = ""
    fault: ToolError | None = None
    repairs: list[str] = field(default_factory=list)
    origin: Literal["caller", "plan", "composite", "undo", "code", "early"] = "caller"
    declared: "BaseTool | None" = None
    template: Any = None
    needs_outcome: bool = False

    @property
    def is_computed_on(self) -> bool:
        """Whether its result goes to a program, and not straight to a model."""
        return self.origin in ("plan", "composite", "code")


@dataclass
class Checked:
    """Arguments that are valid and permitted: as JSON, and as the values that the tool takes."""

    args: dict[str, Any]
    values: dict[str, Any]
    repairs: list[str]

    @cached_property
    def text(self) -> str:
        return to_json(self.args, sort=True)

    @cached_property
    def meaning(self) -> str:
        """The same for 5, 5.0 and "5" as an amount, and whether or not a default is written out."""
        return digest(_plain(self.values))


def _plain(value: Any) -> Any:
    if isinstance(value, dict | BaseModel):
        return {str(name): _plain(item) for name, item in dict(value).items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool | Enum):
        digits = str(Decimal(str(value)))
        return digits.rstrip("0").rstrip(".") if "." in digits and "E" not in digits else digits
    return value


@dataclass(slots=True)
class Result:
    """What came of a call.

    Attributes:
        value: What the tool returned, untouched. A result read back from the store has `data` here.
        error: Why it failed, with its `kind`, `message` and `hint`. None if it succeeded.
        view: The result as text, without secrets, and shortened if it is long.
        source: The untrusted tool that the text came from, if any.
        exact: The text that plans and code compute on, where the model's lacks Decimals or invisible characters.
        handle: Names the whole text in the store, if `view` is shortened.
        images: The files of the images that it returned.
        preview: With `dry_run`, what a person would be shown.
        pending: The question that stopped the call, if any.
        waiting: It stands for a call that has no outcome yet.
        running: In `get_run`, it is a write that is under way.
        started: When the tool started, in seconds since the epoch.
        duration: In seconds.
        repairs: What was mended in the model's arguments.
        cost, tokens: What it spent, with the calls that it made. The tokens are a sub-agent's input and output.
        steps: The results of a plan's steps, or of a sub-agent's calls.
        commands: What is left for the graph to do of the LangGraph `Command` that the tool returned.
        cautions: What the tool, or one that it called, said may make the result mislead.
    """

    id: str
    tool: str
    args: Any
    value: Any = field(default=None, repr=False)
    error: ToolError | None = None
    view: str = ""
    note: str = field(default="", repr=False)
    is_json: bool = field(default=False, repr=False)
    source: str = ""
    handle: str = ""
    whole: str = field(default="", repr=False)
    exact: str = field(default="", repr=False, compare=False)
    images: list[Path] = field(default_factory=list)
    artifact: Any = field(default=None, repr=False)
    preview: str = ""
    pending: Pending | None = None
    waiting: bool = field(default=False, repr=False)
    running: bool = False
    started: float = field(default=0.0, repr=False)
    duration: float = 0.0
    attempts: int = 0
    cost: float = 0.0
    tokens: list[int] = field(default_factory=list, repr=False)
    repairs: list[str] = field(default_factory=list)
    steps: list["Result"] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    commands: list[dict[str, Any]] = field(default_factory=list, repr=False, compare=False)

    @property
    def ok(self) -> bool:
        """Whether the call succeeded."""
        return self.error is None and not self.waiting

    @property
    def text(self) -> str:
        """What a model is shown."""
        text = wrap(self.view, self.source) if self.source else self.view
        return f"{text}\n{self.note}" if self.note else text

    @property
    def data(self) -> Any:
        """The whole result as JSON values, without secrets."""
        text = self.exact or self.whole or self.view
        if self.is_json:
            with contextlib.suppress(ValueError):
                return parse_exact(text) if self.exact else json.loads(text)
        return text

    @property
    def json_data(self) -> Any:
        """Like `data`, but text that holds JSON is read too, as many tools return it so."""
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(self.whole or self.view)
        return self.whole or self.view

    def add_usage(self, other: "Result") -> None:
        self.cost += other.cost
        self.tokens = [a + b for a, b in zip_longest(self.tokens, other.tokens, fillvalue=0)]

    def add_note(self, note: str) -> None:
        self.note = f"{self.note}\n{note}" if self.note else note

    def add_cautions(self, cautions: Iterable[str]) -> None:
        self.cautions = list(dict.fromkeys([*self.cautions, *cautions]))

    def to_dict(self) -> dict[str, Any]:
        """The call as JSON values. `value` is left out, since it may hold secrets."""
        return {
            **{name: getattr(self, name) for name in ("id", "tool", "ok", "text", "started", "duration", "attempts")},
            "args": jsonable(self.args),
            "running": self.running,
            "error": self.error and {"kind": self.error.kind, "message": self.error.message},
            "images": [str(path) for path in self.images],
            "cautions": self.cautions,
            "steps": [step.to_dict() for step in self.steps],
        }

    def to_record(self, brief: bool = False) -> dict[str, Any]:
        """Plain values for the store. A brief record leaves out what the messages hold anyway."""
        record = {name: value for name in (_BRIEF if brief else _FULL) if (value := getattr(self, name))}
        if self.error:
            record["error"] = {"kind": self.error.kind, "message": self.error.message[:2000]}
        if self.images:
            record["images"] = [str(path) for path in self.images]
        if self.steps:
            record["steps"] = [
                {**step.to_record(), "view": step.view[:200], "note": "", "exact": "", "artifact": None, "commands": []}
                for step in self.steps
            ]
        return record

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Result":
        result = cls(**{"id": "", "tool": "", "args": {}, **record})
        if error := record.get("error"):
            result.error = ERROR_TYPES.get(error["kind"], ToolExecutionError)(error["message"])
        result.images = [Path(path) for path in record.get("images", ())]
        result.steps = [cls.from_record(step) for step in record.get("steps", ())]
        result.value = None if result.error else result.data
        return result

    @classmethod
    def from_message(cls, message: "ToolMessage", call: dict[str, Any]) -> "Result":
        name = message.name or call.get("name", "")
        call = {"id": message.tool_call_id, "name": name, "args": call.get("args", {}), "artifact": message.artifact}
        text = message.content if isinstance(message.content, str) else str(message.text)
        return cls._from_text(text, meta(message), call)

    @classmethod
    def from_note(cls, message: "BaseMessage") -> "Result":
        return cls._from_text(str(message.text).partition("\n")[2], meta(message), meta(message)["call"])

    @classmethod
    def _from_text(cls, text: str, notes: dict[str, Any], call: dict[str, Any]) -> "Result":
        record, noted = {name: value for name, value in notes.items() if name in _IN_MESSAGE}, notes.get("noted", 0)
        text, note = (text[: -noted - 1], text[-noted:]) if noted else (text, "")
        shown, source = unwrap(text)
        record.update(id=call["id"], tool=call["name"], args=call["args"], artifact=call["artifact"])
        return cls.from_record({**record, "view": shown, "source": source, "note": note})

    def to_note(self, lead: str, slot: str) -> "BaseMessage":
        """The result of a deferred call, after one line that says so. A provider takes only one result for a call."""
        from langchain_core.messages import HumanMessage

        call = {"id": self.id, "name": self.tool, "args": jsonable(self.args), "artifact": self.artifact}
        notes = {**meta(self.to_message()), "note": True, "late": slot, "call": call}
        return HumanMessage(f"{lead}\n{self.text}", response_metadata={META: notes})

    def to_message(self) -> "ToolMessage":
        from langchain_core.messages import ToolMessage

        return ToolMessage(
            self.text,
            id=secrets.token_hex(16),
            tool_call_id=self.id,
            name=self.tool,
            status="success" if self.ok else "error",
            artifact=self.artifact,
            response_metadata={
                META: {**self.to_record(brief=True), **({"noted": len(self.note)} if self.note else {})}
            },
        )


_BRIEF = ("is_json", "handle", "started", "duration", "attempts", "cost", "tokens", "repairs", "cautions")
_FULL = (*_BRIEF, "id", "tool", "args", "view", "note", "source", "exact", "artifact", "commands")
_IN_MESSAGE = (*_BRIEF, "error", "images", "steps")


def meta(message: "BaseMessage") -> dict[str, Any]:
    """What Toolrig notes on a message. Providers are never sent it."""
    found = message.response_metadata.get(META)
    return found if isinstance(found, dict) else {}


def is_from_user(message: "BaseMessage") -> bool:
    return message.type == "human" and not meta(message).get("note")


def turn_start(messages: Sequence["BaseMessage"]) -> int:
    """The position of the user's latest message, or -1."""
    return next((i for i in reversed(range(len(messages))) if is_from_user(messages[i])), -1)


def results_in(messages: Iterable[Any]) -> Iterator[Result]:
    calls: dict[str | None, Any] = {}
    for message in messages:
        if message.type == "ai":
            calls = {call["id"]: call for call in message.tool_calls}
        elif message.type == "tool":
            if "waiting" not in meta(message):
                yield Result.from_message(message, calls.get(message.tool_call_id, {}))
        elif "late" in meta(message):
            yield Result.from_note(message)


def parse_exact(text: str) -> Any:
    """The values that `to_json` wrote with `exact`."""
    return json.loads(text, object_hook=_decimal if '"$decimal"' in text else None)


def without_tags(text: str) -> str:
    """What `to_json` would have written without `exact`."""
    return _DECIMAL.sub(r"\1", text)


def _decimal(fields: dict[str, Any]) -> Any:
    if fields.keys() != {"$decimal"} or not isinstance(digits := fields["$decimal"], str):
        return fields
    try:
        return Decimal(digits)
    except ArithmeticError:  # it has been hidden
        return digits
