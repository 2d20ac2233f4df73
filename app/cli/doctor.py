"""`toolrig doctor`: a few cheap requests to the user's own model, and a look at their store and extras."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from toolrig.cli.options import Options
from toolrig.cli.terminal import Code, out, print_json, text
from toolrig.tools.environment import install_command
from toolrig.tools.errors import ToolrigError
from toolrig.tools.safety.redaction import redact
from toolrig.tools.util.concurrency import run_sync

if TYPE_CHECKING:
    from toolrig.agent import Agent

ENOUGH_CONTEXT = 16_000
PROBE_WORDS = 8_000

_STYLES = {"ok": "green", "note": "yellow", "fail": "red"}
_OF_THE_DEFAULT_TOOLS = {"reports": "charts and Excel exports", "pdf": "PDFs", "office": "Word and PowerPoint files"}
_NOT_FEATURES = ("all", "benchmarks", "dev")
_MORE_CONTEXT = "Start the server with a larger context, or choose another model."


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "note", "fail"]
    detail: str


def doctor(options: Options) -> int:
    """Check the model, the store and the extras, and say what to change."""
    findings = []
    for name, check in {"model": _model, "store": _store, "extras": _extras}.items():
        for finding in _guarded(name, check(options)):
            findings.append(finding := finding._replace(detail=redact(finding.detail)))
            if not options.json:
                status = text(f"{finding.status:<5}", _STYLES[finding.status])
                out.print(status, text(f"{finding.check:<15} {finding.detail}"), soft_wrap=True)
    is_well = all(finding.status != "fail" for finding in findings)
    if options.json:
        print_json({"ok": is_well, "checks": [finding._asdict() for finding in findings]})
    return Code.DONE if is_well else Code.ERROR


def _guarded(name: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except (ToolrigError, OSError) as error:
        yield Finding(name, "fail", " ".join(str(error).split()))


def _model(options: Options) -> Iterator[Finding]:
    from toolrig.agent import Agent
    from toolrig.graph.models.prices import has_price
    from toolrig.tools.definition.tool import tool

    codes = {colour: str(100_000 + secrets.randbelow(900_000)) for colour in ("red", "blue")}

    @tool(read_only=True, untrusted=False)
    def open_box(colour: Literal["red", "blue"]) -> str:
        """Get the code that is inside a box."""
        return codes[colour]

    limits: dict[str, Any] = {"store": ":memory:", "max_steps": 4, "model_retries": 1, "plans": False}
    agent = Agent(options.needed_model(), [open_box], **limits, **options.for_model)
    yield from _calls(agent)
    yield _context(agent)
    if has_price(agent.config.models[0], agent.config.prices):
        yield Finding("price", "ok", "Known, so costs are counted.")
    else:
        yield Finding("price", "note", "Not known. To count costs or use --max-cost, give --price INPUT,OUTPUT.")


def _calls(agent: "Agent") -> Iterator[Finding]:
    events = list(agent.stream("Open the red box and the blue box, both at once. Then give both codes in a sentence."))
    run, model = next(event.run for event in events if event.type == "end"), agent.config.models[0]
    yield Finding("model", "ok", f"{model.name} answers.")
    if not any(call.ok for call in run.calls):
        wrong = f"Its call was wrong: {run.calls[0].error}" if run.calls else "It made no call."
        advice = (
            "Choose a model that calls tools. vLLM needs --enable-auto-tool-choice and --tool-call-parser, "
            "and llama.cpp needs --jinja."
        )
        yield Finding("tool call", "fail", f"{wrong} {advice}")
        return
    repairs = ", ".join(dict.fromkeys(repair for call in run.calls for repair in call.repairs))
    yield Finding(
        "tool call", "note" if repairs else "ok", f"Works, once repaired: {repairs}." if repairs else "Works."
    )
    if any(len(getattr(message, "tool_calls", ())) > 1 for message in run.messages):
        yield Finding("parallel calls", "ok", "Two came in one reply.")
    else:
        yield Finding("parallel calls", "note", "They came one at a time, which works but takes more requests.")
    if all(str(call.value) in str(run.answer).replace(",", "") for call in run.calls if call.ok):
        yield Finding("result", "ok", "The answer uses what the tool returned.")
    else:
        cause = f"The run stopped ({run.reason})." if run.reason else "The answer ignores what the tool returned."
        yield Finding("result", "fail", f"{cause} Check that the chat template shows results, or choose another model.")
    if sum(event.type == "text" for event in events) > 1:
        yield Finding("streaming", "ok", "The answer came in pieces.")
    else:
        yield Finding("streaming", "note", "The answer came in one piece. A proxy may be holding it back.")


def _context(agent: "Agent") -> Finding:
    """Where the size is not known, a long message shows whether the server refuses it or cuts its start."""
    from toolrig.graph.models.errors import ContextLengthError

    if size := run_sync(agent.config.models[0].context_size()):
        if size < ENOUGH_CONTEXT:
            return Finding("context", "note", f"Only {size:,} tokens, so results are moved out early. {_MORE_CONTEXT}")
        return Finding("context", "ok", f"{size:,} tokens.")
    word = secrets.choice(("walnut", "violin", "harbour", "meadow"))
    message = f"Remember the word {word}.\n{'la ' * PROBE_WORDS}\nWhich word were you to remember?"
    try:
        run = agent.run(message, tool_choice="none")
    except ContextLengthError:
        return Finding("context", "fail", f"A message of about {PROBE_WORDS:,} tokens is refused. {_MORE_CONTEXT}")
    if word in str(run.answer).lower() or run.usage.input_tokens >= PROBE_WORDS:
        return Finding("context", "ok", f"At least {PROBE_WORDS:,} tokens.")
    advice = f"For Ollama, name the model as ollama:NAME. Otherwise: {_MORE_CONTEXT.lower()}"
    return Finding("context", "fail", f"The start of a message of about {PROBE_WORDS:,} tokens was lost. {advice}")


def _store(options: Options) -> Iterator[Finding]:
    if "://" not in options.location and options.location != ":memory:":
        path = Path(options.location)
        there = next(filter(Path.exists, (path, *path.parents)))
        if not os.access(there, os.W_OK) or (there != path and not there.is_dir()):
            yield Finding("store", "fail", f"{path} cannot be written. Give another with --store.")
            return
    options.records().threads.recent(1, None)
    yield Finding("store", "ok", f"{options.shown_store} can be used.")


def _extras(_options: Options) -> Iterator[Finding]:
    needs: dict[str, list[str]] = {}
    with suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires("toolrig") or ():
            if found := re.match(r"""([\w.-]+).*extra == ['"]([\w-]+)""", requirement):
                needs.setdefault(found[2], []).append(found[1])
    have = [name for name, packages in needs.items() if name not in _NOT_FEATURES and all(map(_is_installed, packages))]
    yield Finding("extras", "ok", f"Installed: {', '.join(have) or 'none'}.")
    for name, use in _OF_THE_DEFAULT_TOOLS.items():
        if name in needs and name not in have:
            yield Finding("extras", "note", f"For {use}, run: {install_command(name)}")


def _is_installed(package: str) -> bool:
    return any(True for _ in metadata.distributions(name=package))
