"""Tool calling for a model too small to do it unaided.

Left free, such a model describes a call, or invents its result. So each step is first a choice, held to a JSON schema:
one call, or the answer. Only the answer is then written freely, and the request for it comes last, where it is heeded.
"""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from toolrig.graph.models.base import Model, RawCall, Reply, Request
from toolrig.graph.models.small.forms import ANSWER, Form, reply_schema
from toolrig.prompts import Language, prompt
from toolrig.tools.arguments.parsing import parse_arguments
from toolrig.tools.errors import ToolArgumentError
from toolrig.tools.pipeline.attachments import is_attached
from toolrig.tools.util.serialise import to_json

MAX_TOKENS = 1500  # a small model that writes more is repeating itself

# It cannot tell one hash from another, and each costs it a dozen tokens. Outside text cannot spell the tag.
_HASH = re.compile(r'(</?untrusted-)[0-9a-f]{16}(?: source="[^"]*")?')
# An engine takes text that spells a control token, such as the end of a turn, for that token.
_CONTROL = re.compile(r"<(?=[|｜]|/?(?:start|end)_of_turn)|\[(?=/?INST\])")


@dataclass
class Steering:
    """One step of a small model.

    Attributes:
        forms: The tools that it is shown. They are the same at each step of a turn, so that requests begin alike.
        choices: The names of those that it may call now, and `ANSWER` if it may answer.
        made: The names and arguments of this turn's calls. To send one again is to be finished.
        closing: The request for the answer.
        spent: The tokens that the step has taken so far.
    """

    model: Model
    forms: Sequence[Form]
    choices: Sequence[str]
    made: Sequence[tuple[str, Any]]
    closing: str
    language: Language
    spent: tuple[int, int]

    async def fill(self, request: Request, reply: Reply) -> None:
        tools = "\n".join(form.description for form in self.forms if form.description)
        messages = _as_dialogue(
            request.messages, tools and prompt("small_tools", self.language, tools=tools), self.forms
        )
        if set(self.choices) - {ANSWER} and await self._choose(messages, request, reply):
            return
        messages[-1] = _joined(messages[-1], inert(self.closing), [])
        await self.model.fill(self._request(messages, request.config), reply)
        reply.pieces[:] = [_unwrapped(reply.text)]
        reply.tokens = reply.tokens and added(self.spent, reply.tokens)

    async def _choose(self, messages: list[BaseMessage], request: Request, reply: Reply) -> bool:
        """Whether the reply is settled, which it is unless the model chose to answer."""
        forms, may_answer = [one for one in self.forms if one.name in self.choices], ANSWER in self.choices
        if len(self.choices) == 1 and (only := forms[0].only_choice()):
            reply.tokens = self.spent
            return _call(reply, forms[0], only)
        choice = Reply(reply.id, reply.tool_names, on_reasoning=reply.on_reasoning)
        schema = reply_schema(forms, may_answer)
        await self.model.fill(self._request(messages, {**request.config, "tags": ["nostream"]}, schema), choice)
        self.spent = added(self.spent, choice.tokens)
        reply.tokens = choice.tokens and self.spent
        try:
            chosen, _ = parse_arguments(choice.text or "?")
        except ToolArgumentError:
            chosen = {}
        if chosen.get("name") == ANSWER:
            return False
        form = next((one for one in self.forms if one.name == chosen.get("name")), None)
        if form is None or not isinstance(chosen.get("arguments"), dict):  # the engine ignored the schema
            reply.add_text(choice.text)
            reply.calls, reply.finish = choice.calls, choice.finish
            return True
        arguments = form.completed(chosen["arguments"])
        if may_answer and (form.name, arguments) in self.made:
            return False
        return _call(reply, form, arguments)

    def _request(self, messages: list[BaseMessage], config: Any, schema: dict[str, Any] | None = None) -> Request:
        encoded = [self.model.encode(one) for one in messages]
        return Request(messages, encoded, config=config, schema=schema, max_tokens=MAX_TOKENS)


def added(tokens: tuple[int, int], more: tuple[int, int] | None) -> tuple[int, int]:
    return (tokens[0] + more[0], tokens[1] + more[1]) if more else tokens


def _call(reply: Reply, form: Form, arguments: dict[str, Any]) -> bool:
    reply.calls, reply.finish = [RawCall("", form.name, [to_json(arguments)])], "stop"
    return True


def _unwrapped(answer: str) -> str:
    """Having chosen in JSON, it may answer in JSON too."""
    with contextlib.suppress(ToolArgumentError):
        given, _ = parse_arguments(answer or "?")
        inner = given.get("arguments", given) if given.pop("name", None) == ANSWER else {}
        if isinstance(inner, dict) and len(inner) == 1 and isinstance(text := next(iter(inner.values())), str):
            return text
    return answer


def _as_dialogue(messages: Sequence[BaseMessage], instructions: str, forms: Sequence[Form]) -> list[BaseMessage]:
    """Calls and results as plain turns that alternate, which every chat template keeps."""
    dialogue: list[BaseMessage] = [SystemMessage(inert(f"{messages[0].text}\n\n{instructions}".strip()))]
    for message in messages[1:]:
        text = f"Result:\n{message.text}" if isinstance(message, ToolMessage) else str(message.text)
        if isinstance(message, AIMessage) and message.tool_calls:
            text = "\n".join(_as_written(call["name"], call["args"], forms) for call in message.tool_calls)
        kind = AIMessage if isinstance(message, AIMessage) else HumanMessage
        media = [] if kind is AIMessage or isinstance(message.content, str) else [*filter(is_attached, message.content)]
        dialogue.append(_joined(dialogue.pop() if isinstance(dialogue[-1], kind) else kind(""), inert(text), media))
    return dialogue


def _joined(message: BaseMessage, text: str, media: list[Any]) -> BaseMessage:
    """The message with more text, and with more images, which come first."""
    text = f"{message.text}\n\n{text}" if message.content else text
    media = [*message.content[:-1], *media] if isinstance(message.content, list) else media
    return type(message)([*media, {"type": "text", "text": text}] if media else text)


def _as_written(name: str, arguments: dict[str, Any], forms: Sequence[Form]) -> str:
    """Less what was filled in for the model. The result says what that was, and each token takes its time."""
    spared = next((form.completed({}) for form in forms if form.name == name), {})
    written = {field: value for field, value in arguments.items() if spared.get(field, spared) != value}
    return json.dumps({"name": name, "arguments": written}, ensure_ascii=False)


def inert(text: str) -> str:
    return _CONTROL.sub(r"\g<0> ", _HASH.sub(r"\1data", text))
