"""Calls and reasoning that a model wrote as text, which servers with the wrong parser pass on as they are."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from toolrig.graph.models.base import RawCall, joined
from toolrig.tools.arguments.parsing import parse_arguments, parse_json
from toolrig.tools.arguments.schemas import Schema
from toolrig.tools.errors import ToolArgumentError
from toolrig.tools.util.serialise import to_json, well_formed

# How a call begins for Hermes and GLM, Qwen3-Coder, DeepSeek, Kimi, Llama, Mistral and harmony.
_OPENINGS = (
    "<tool_call>", "<function=", "<｜DSML｜", "<｜tool▁call", "<|tool_call", "<|python_tag|>", "[TOOL_CALLS]",
    "<|channel|>", "<|start|>",
)  # fmt: skip
MARKUP = re.compile("|".join(map(re.escape, _OPENINGS)))

_NAME = r"\s*(?:functions\.)?(?P<name>[\w.-]+?)"
# Each matches one call, with its arguments as `json` or as `pairs`. One with no `name` has that within its JSON.
_FORMATS = [
    re.compile(spelling, re.DOTALL)
    for spelling in (
        rf"<function={_NAME}>\s*(?:(?P<json>\{{.*?)|(?P<pairs>.*?))</function>",
        rf"<tool_call>{_NAME}\s*(?P<pairs><arg_key>.*?)?</tool_call>",
        r"<tool_call>(?P<json>\s*\{.*?)(?:</tool_call>(?=\s*(?:<tool_call>|\Z))|\Z)",
        rf'<｜DSML｜invoke name="{_NAME}">(?P<pairs>.*?)</｜DSML｜invoke>',
        rf"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?{_NAME}(?:<｜tool▁sep｜>|\n)(?P<json>.*?)<｜tool▁call▁end｜>",
        rf"<\|tool_call_begin\|>{_NAME}:\d+\s*<\|tool_call_argument_begin\|>(?P<json>.*?)<\|tool_call_end\|>",
        rf"\[TOOL_CALLS\]{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?(?P<json>\{{.*?)(?=\[TOOL_CALLS\]|\Z)",
        rf"(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)? ?to={_NAME}[ <][^{{]{{0,80}}message\|>"
        r"(?P<json>\s*\S.*?)(?:<\|call\|>|\Z)",
        r"(?:\[TOOL_CALLS\]|<\|python_tag\|>)(?P<json>\s*(?:\{|\[\s*\{).*?)(?:<\|eo[mt]_id\|>|(?=\[TOOL_CALLS\])|\Z)",
    )
]
_WRAPPERS = re.compile(
    r"(?:\s|</?tool_call>|</?｜DSML｜\w+_calls>|<｜tool▁calls▁\w+｜>|<\|tool_calls_section_\w+\|>(?!\w))*+"
)
_PAIR = re.compile(
    r"\s*(?:<parameter=([^>]+)>\n?(.*?)\n?</parameter>|<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>"
    r'|<｜DSML｜parameter name="([^"]+)"[^>]*>(.*?)</｜DSML｜parameter>)\s*',
    re.DOTALL,
)
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_THINK, _THOUGHT = "<think>", "</think>"
_ANALYSIS = re.compile(
    r"\s*(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>(.*?)(?:<\|end\|>|\Z)", re.DOTALL
)
_FINAL = re.compile(r"\A\s*(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>|<\|(?:return|end)\|>\s*\Z")


def without_thinking(text: str) -> tuple[str, str]:
    """The text, and the reasoning that opened it. Some templates open the block themselves, so only its end is seen."""
    if "<" not in text:
        return text, ""
    thought, closed, rest = text.partition(_THOUGHT)
    if thought.lstrip().startswith(_THINK) or (closed and _THINK not in thought and rest.startswith("\n")):
        return rest.lstrip(), thought.strip().removeprefix(_THINK).strip()
    analysis = _ANALYSIS.match(text)
    return _FINAL.sub("", text[analysis.end() if analysis else 0 :]), analysis[1] if analysis else ""


def calls_in_text(text: str, tools: Mapping[str, Schema]) -> list[RawCall]:
    """The calls in a reply that consists of calls alone. `tools` has the parameters of each that was offered."""
    text = text.strip()
    if text.startswith(("{", "[{")):  # Llama's, which has no markup to tell it from an answer in JSON
        calls = list(_from_json(text, strict=True))
        return calls if all(call.name in tools for call in calls) else []
    calls, at = [], 0
    while MARKUP.match(text) and at < len(text):
        found = _match(text, at) or _match(text, skipped := _skip(text, at))
        if not found:
            return calls if skipped == len(text) else []
        at, fields = found.end(), found.groupdict()
        if "name" not in fields:
            if not (inner := list(_from_json(fields["json"], strict=False))):
                return []
            calls += inner
        else:
            arguments = fields.get("json") or _from_pairs(fields.get("pairs") or "", tools.get(fields["name"], {}))
            calls.append(RawCall("", fields["name"], [arguments]))
    return calls


def _match(text: str, at: int) -> re.Match[str] | None:
    return next(filter(None, (spelling.match(text, at) for spelling in _FORMATS)), None)


def _skip(text: str, at: int) -> int:
    """Past what encloses calls, but not past a <tool_call> that is itself the start of one."""
    end = found.end() if (found := _WRAPPERS.match(text, at)) else at
    opening = text.rfind("<tool_call>", at, end)
    return opening if opening >= 0 and _match(text, opening) else end


def _from_json(block: str, strict: bool) -> Iterator[RawCall]:
    try:
        listed = block.lstrip().startswith("[")
        parsed, _ = parse_arguments(f'{{"calls": {block}}}' if listed else block)
    except ToolArgumentError:
        if not strict and "</tool_call>" not in block:  # its fault goes back to the model, as for any call
            yield RawCall("", name[1] if (name := re.search(r'"name"\s*:\s*"([^"]*)"', block)) else "", [block])
        return
    for one in parsed["calls"] if listed else [parsed]:
        fields = dict(one) if isinstance(one, dict) else {}
        tool, key = str(fields.pop("name", "")), next((key for key in _ARGUMENT_KEYS if key in fields), None)
        # Where no key holds the arguments, the other keys are taken for them, so that none is lost.
        yield RawCall("", "" if strict and not key else tool, [to_json(fields[key] if key else fields)])


def _from_pairs(text: str, schema: Schema) -> str:
    """These formats quote nothing, so only the tool's schema tells the number 3 from the text "3"."""
    arguments: dict[str, Any] = {}
    at = 0
    while found := _PAIR.match(text, at):
        name, value = (one for one in found.groups() if one is not None)
        if name in arguments:
            break
        arguments[name], at = value, found.end()
        rules = schema.get("properties", {}).get(name, {})
        if not any(
            "string" in one.get("type", "") for one in (rules, *rules.get("anyOf", ())) if isinstance(one, dict)
        ):
            with contextlib.suppress(ValueError, ToolArgumentError):
                arguments[name] = parse_json({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return text if text[at:].strip() else to_json(arguments)


class TextFilter:
    """Passes streamed text on, its reasoning to `think`, and holds back whatever may turn out to be a call."""

    def __init__(self, show: Callable[[str], None], think: Callable[[str], None] | None = None) -> None:
        self._show, self._think = show, think
        self._held: list[str] = []
        self._shown: list[str] = []
        self._thinking = self._stopped = False

    def __call__(self, piece: str) -> None:
        if self._stopped:
            return
        text, self._held = "".join([*self._held, piece]), []
        if self._thinking:
            thought, closed, rest = text.partition(_THOUGHT)
            self._thinking, at = not closed, thought.rfind("<")
            if not closed and at >= 0 and _THOUGHT.startswith(thought[at:]):
                thought, self._held = thought[:at], [thought[at:]]
            if thought and self._think:
                self._think(well_formed(thought))
            if rest:
                self(rest)
            return
        if not self._shown:
            text = text.lstrip()
            if text.startswith(_THINK):
                self._thinking = True
                self(text.removeprefix(_THINK))
                return
            if text.startswith(("{", "[{")):
                self._stopped = True
                return
        end = _start_of_markup(text)
        self._stopped, self._held = bool(MARKUP.match(text, end)), [text[end:]]
        if end:
            self._shown.append(text[:end])
            self._show(well_formed(text[:end]))

    def release(self, whole: str) -> None:
        """Show what is left of the reply's text, now that it is known not to be a call."""
        shown, whole = joined(self._shown), whole.lstrip()
        if whole.startswith(shown) and len(whole) > len(shown):
            self._show(whole[len(shown) :])


def _start_of_markup(text: str) -> int:
    """Where markup starts, or may once more text has come."""
    for found in re.finditer(r"[<\[]", text) if "<" in text or "[" in text else ():
        rest = text[found.start() : found.start() + 20]
        if MARKUP.match(rest) or any(opening.startswith(rest) for opening in (*_OPENINGS, _THINK)):
            return found.start()
    return len(text)
