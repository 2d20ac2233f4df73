"""The summary that stands for the start of a long thread.

The model writes the notes. What must not depend on its skill is added as it is: the user's own words, the calls that
still wait, the tables and attachments, and a handle by which all that was summarised can be searched.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage

from toolrig.graph.exchange.costs import ask_aside, together
from toolrig.graph.exchange.moved import Moved, is_bulky
from toolrig.graph.exchange.own_words import own_words
from toolrig.graph.exchange.refusals import as_sent
from toolrig.graph.models.base import Model
from toolrig.graph.models.small import inert
from toolrig.graph.models.tokens import tokens_in, within
from toolrig.graph.session.turns import Turn
from toolrig.prompts import prompt
from toolrig.tools.calls import is_from_user, meta, turn_start
from toolrig.tools.pipeline.attachments import attachments_of
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.safety.untrusted import wrap
from toolrig.tools.store.contents import TRANSCRIPT
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.serialise import digest, to_json

RESULT_SHOWN = 600  # characters of each result, for the model that writes the notes


class Summary(NamedTuple):
    """`text` is what is sent. It holds the `notes`, and names the handle of the `transcript`."""

    text: str = ""
    notes: str = ""
    transcript: str = ""


async def read_summary(scope: Scope, handle: str) -> Summary:
    stored = await scope.store.run(scope.store.contents.result, scope.thread, handle) if handle else None
    return Summary(*json.loads(stored[0])) if stored else Summary()


def as_text(turn: Turn, message: BaseMessage) -> str:
    """A message as a passage of the transcript."""
    message, language = as_sent(turn, message), turn.scope.tools.language
    text = str(message.text)
    if is_bulky(message) and len(text) > RESULT_SHOWN:
        text = Moved.of(message).stand_in(language, RESULT_SHOWN)
    if isinstance(message, AIMessage):
        return "\n".join(
            filter(None, [text and f"Assistant: {text}", *(f"Call: {_call(one)}" for one in message.tool_calls)])
        )
    if is_from_user(message):
        return " ".join(
            [f"User: {text}", *(prompt("attached", language, name=one.name) for one in attachments_of(message))]
        )
    return "" if message.type == "system" else f"Result: {text}" if message.type == "tool" else text


async def write_notes(turn: Turn, model: Model, earlier: str, passages: str, tokens: int, is_small: bool) -> str:
    """The notes so far, within so many tokens. Each rewriting loses something, so they grow for as long as they can."""
    language = turn.scope.tools.language
    kept, again = (earlier, "") if tokens_in(earlier) <= tokens * 2 // 3 else ("", earlier)
    again = again and prompt("summary_earlier", language, notes=_as_data(turn.scope, again))
    request = prompt("summary_ask", language, conversation=f"{again}\n{passages}".strip(), words=min(tokens // 4, 600))
    asked = [SystemMessage(prompt("summary_role", language)), HumanMessage(inert(request) if is_small else request)]
    text, spent = await ask_aside(turn, model, asked, max_tokens=min(tokens // 2, 500) if is_small else None)
    turn.memo["unbilled"] = together(turn.memo.get("unbilled", {}), spent)
    has_answered, known = bool(text.strip()), {"", *kept.splitlines()}  # a small model repeats itself
    text = "\n".join(line for line in dict.fromkeys(map(str.strip, text.splitlines())) if line not in known)
    return f"{kept}\n{within(text, tokens - tokens_in(kept))}".strip() if has_answered else ""


async def keep_summary(
    turn: Turn, messages: Sequence[BaseMessage], span: range, earlier: Summary, notes: str, tokens: int
) -> str:
    """Store the summary of the messages up to the end of `span`, whose own are new to it. Returns its handle."""
    scope, contents = turn.scope, turn.scope.store.contents

    def keep() -> str:
        passages = "\n".join(filter(None, (as_text(turn, messages[position]) for position in span)))
        transcript = f"{TRANSCRIPT}{digest(earlier.transcript, passages)[:12]}"
        summary = Summary(_text(turn, messages, span.stop, notes, transcript, tokens), notes, transcript)
        handle, source = f"s-{digest(summary)}", scope.mark.untrusted_by
        rows = [(transcript, f"{earlier.transcript}\n{passages}\n", source), (handle, to_json(list(summary)), source)]
        contents.put_results(scope.thread, rows)
        return handle

    return await in_thread(keep)


def _text(turn: Turn, messages: Sequence[BaseMessage], end: int, notes: str, transcript: str, tokens: int) -> str:
    """What is added to the notes is bounded by their `tokens` too."""
    scope, language = turn.scope, turn.scope.tools.language
    covered, asked = [as_sent(turn, one) for one in messages[:end]], turn_start(messages[: end + 1])
    said = [one for one in covered[:asked] if is_from_user(one)]  # the message at `asked` is still sent
    tables = {name: text for one in said for name, text in meta(one).get("tables", {}).items()}
    files = {file.handle: file for one in said for file in attachments_of(one)}.values()
    cautions = dict.fromkeys(
        caution for one in covered if one.type != "ai" for caution in meta(one).get("cautions", ())
    )
    described = _latest(tables.values(), tokens // 2)
    parts = {
        "summary_notes": [_as_data(scope, notes)] if notes else [],
        "summary_said": [f"- {one}" for one in own_words([str(one.text) for one in said], tokens * 2 // 3)],
        "summary_tables": [*list(tables)[: len(tables) - len(described)][-20:], *described],
        "summary_cautions": [_as_data(scope, one) for one in _latest(cautions, tokens // 6)],
        "summary_files": _latest((f"{one.name}: {one.handle}" for one in files), tokens // 3),
        "summary_waiting": [within(one, 100) for one in _waiting(covered)],
    }
    lines = [prompt("summary", language)]
    lines += ["\n".join([prompt(key, language), *items]) for key, items in parts.items() if items]
    lines += [prompt("summary_search", language, handle=transcript)] * bool(scope.tools.offered())
    lines += [prompt("summary_steps", language)] * (0 <= asked < end)
    return "\n\n".join(lines)


def _as_data(scope: Scope, text: str) -> str:
    """What a model wrote after it had read outside text may pass that text on."""
    return wrap(text, scope.mark.untrusted_by) if scope.mark.untrusted_by else text


def _latest(texts: Iterable[str], tokens: int) -> list[str]:
    """As many of the last texts as fit."""
    kept: list[str] = []
    for text in reversed(list(texts)):
        if (tokens := tokens - tokens_in(text)) < 0:
            break
        kept.insert(0, text)
    return kept


def _waiting(messages: Sequence[BaseMessage]) -> Iterator[str]:
    ended, calls = {meta(one).get("late") for one in messages}, {}
    for message in messages:
        if isinstance(message, AIMessage):
            calls = {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and (slot := meta(message).get("waiting")) and slot not in ended:
            yield from [_call(calls[message.tool_call_id])] if message.tool_call_id in calls else []


def _call(call: ToolCall) -> str:
    return f"{call['name']} {to_json(call['args'])}"
