"""The commands that talk to a model: demo, run, chat and resume."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from toolrig.cli.approvals import print_pending
from toolrig.cli.options import Allow, Options, ThreadArgument, ThreadOption, json_object, one_thread, shell
from toolrig.cli.terminal import Code, err, note
from toolrig.tools.decisions import Decision
from toolrig.tools.errors import DecisionError, ThreadNotFoundError

Latest = Annotated[bool, typer.Option("--continue", "-c", help="Add to your latest thread.")]
Attach = Annotated[
    list[Path] | None, typer.Option("--attach", "-a", metavar="FILE", help="An image or a file to send. Repeatable.")
]
Context = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The size of the model's context. Default: its own, if known.")
]
Steps = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many model replies. Default: 25.")]
Tokens = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many tokens.")]
Cost = Annotated[float | None, typer.Option(metavar="AMOUNT", help="Stop at this cost.")]


def run(
    options: Options,
    message: Annotated[list[str] | None, typer.Argument(help="The request. Without it, stdin is read.")] = None,
    thread: ThreadOption = None,
    latest: Latest = False,
    attach: Attach = None,
    allow: Allow = None,
    request_id: Annotated[
        str | None, typer.Option(metavar="ID", help="A second run with this id repeats nothing.")
    ] = None,
    max_steps: Steps = None,
    max_tokens: Tokens = None,
    max_cost: Cost = None,
    context_tokens: Context = None,
) -> Code:
    """Send one message, in a new thread or in --thread."""
    if not (message or attach) and os.isatty(0):
        raise typer.BadParameter('Give a message, as in: toolrig run "Analyse the sales trend in sales.csv"')
    thread = _thread(options, thread, latest)
    from toolrig.cli.conversation import Conversation

    talk = Conversation(
        options,
        thread,
        allow,
        max_steps=max_steps,
        max_tokens=max_tokens,
        max_cost=max_cost,
        context_tokens=context_tokens,
    )
    talk.attach(attach or ())
    is_piped = message == ["-"] or not (message or os.isatty(0))
    return talk.finish(talk.send(sys.stdin.read() if is_piped else " ".join(message or ()), request_id))


def chat(
    options: Options,
    thread: ThreadOption = None,
    latest: Latest = False,
    attach: Attach = None,
    allow: Allow = None,
    max_steps: Steps = None,
    max_tokens: Tokens = None,
    max_cost: Cost = None,
    context_tokens: Context = None,
) -> Code:
    """Hold a conversation. /help lists its commands."""
    thread = _thread(options, thread, latest)
    from toolrig.cli.chat import hold_chat
    from toolrig.cli.conversation import Conversation

    talk = Conversation(
        options,
        thread,
        allow,
        max_steps=max_steps,
        max_tokens=max_tokens,
        max_cost=max_cost,
        context_tokens=context_tokens,
    )
    talk.attach(attach or ())
    return hold_chat(talk)


def _thread(options: Options, name: str | None, latest: bool) -> str | None:
    if not latest:
        return name
    if name is not None:
        raise typer.BadParameter("Give --continue or --thread, not both.")
    if not (names := options.own_threads(options.records())):
        raise ThreadNotFoundError(f"There is no thread to continue in {options.shown_store}.")
    return names[0]


def resume(
    options: Options,
    name: ThreadArgument = None,
    thread: ThreadOption = None,
    approve: Annotated[list[str] | None, typer.Option(metavar="ID", help="Approve this call. Repeatable.")] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help="Reject this call. Repeatable.")] = None,
    message: Annotated[str, typer.Option(metavar="TEXT", help="With --reject: the reason, for the model.")] = "",
    edit: Annotated[
        tuple[str, str] | None, typer.Option(metavar="ID JSON", help="Approve this call with these arguments changed.")
    ] = None,
    answer: Annotated[
        tuple[str, str] | None, typer.Option(metavar="ID TEXT", help="Answer the question that a tool asks.")
    ] = None,
    allow: Allow = None,
    max_steps: Steps = None,
    max_tokens: Tokens = None,
    max_cost: Cost = None,
    context_tokens: Context = None,
) -> Code:
    """Decide a thread's waiting calls, or go on after a stop, a crash or Ctrl-C."""
    name = one_thread(name, thread)
    if message and not reject:
        raise typer.BadParameter("--message goes with --reject. To send a message, use: toolrig run --thread NAME")
    from toolrig.cli.conversation import Conversation
    from toolrig.cli.records import find

    find(options, options.records(), name)
    talk = Conversation(
        options,
        name,
        allow,
        max_steps=max_steps,
        max_tokens=max_tokens,
        max_cost=max_cost,
        context_tokens=context_tokens,
    )
    waiting = {pending.id: pending for pending in talk.current().pending}
    for id in [*(approve or ()), *(reject or ()), *(edit or ())[:1], *(answer or ())[:1]]:
        if id not in waiting:
            ids = ", ".join(f"{one.id} ({one.tool})" for one in waiting.values()) or "none"
            raise DecisionError(f"No call waits under the id {id}: it is wrong, or already decided. Waiting: {ids}.")
        print_pending(err, waiting[id], talk.words)
    decisions: list[Decision] = [waiting[id].approve() for id in approve or ()]
    decisions += [waiting[id].reject(message) for id in reject or ()]
    decisions += [waiting[edit[0]].edit(**json_object(edit[1]))] if edit else []
    decisions += [waiting[answer[0]].answer(answer[1])] if answer else []
    return talk.finish(talk.resume(decisions))


def demo(
    options: Options,
    lang: Annotated[
        Literal["en", "zh"] | None, typer.Option("--lang", "--language", help="Default: your locale's language.")
    ] = None,
    scripted: Annotated[bool, typer.Option("--scripted", help="Use no model, and finish at once.")] = False,
) -> Code:
    """Analyse a sample sales file, and draw its trend. Needs no key."""
    from toolrig import toolkits
    from toolrig.cli.conversation import Conversation
    from toolrig.demo import Demo
    from toolrig.graph.models import local

    locale = os.environ.get("LC_ALL") or os.environ.get("LANG") or ""
    sample = Demo(options.workspace, lang or ("zh" if locale.startswith("zh") else "en"))
    name = None if scripted else options.model or ("local" if local.is_installed() else None)
    inside = dataclasses.replace(options, workspace=sample.folder, store=options.location, model=name)
    note(sample.say("real", model=name) if name else sample.say("scripted"), "yellow")
    tools = [*toolkits.calculator(), *toolkits.data(sample.folder)]
    talk = Conversation(inside, None, model=name or sample.scripted_model(), tools=tools)
    note(f"\n> {sample.question}\n", "bold")
    finished = talk.send(sample.question)
    code = talk.finish(finished)
    if sample.chart_problem:
        note(sample.say("no_chart", problem=sample.chart_problem), "yellow")
    if code == Code.DONE and options.location != ":memory:":
        spell = shell if options.workspace.samefile(".") and not options.store else options.command_line
        note(sample.say("next", show=spell("show", finished.thread)))
    return code
