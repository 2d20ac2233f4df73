"""The commands that read the store: threads, show, pending, audit and stats. They need no model."""

from dataclasses import asdict
from datetime import datetime
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

import typer

from toolrig.cli.approvals import print_pending
from toolrig.cli.calls import print_call
from toolrig.cli.options import Options, ThreadArgument, ThreadOption, one_thread
from toolrig.cli.terminal import note, out, print_json, print_table, text, write
from toolrig.formatting import attached, brief, duration, money, plural, status_of, usage_facts, warnings
from toolrig.texts import Words, words_for
from toolrig.tools.definition.context import User
from toolrig.tools.errors import ThreadNotFoundError
from toolrig.tools.store import Store
from toolrig.tools.store.audit import Stats
from toolrig.tools.store.threads import Thread
from toolrig.tools.util.serialise import to_json

if TYPE_CHECKING:
    from toolrig.run import Run
    from toolrig.tools.calls import Result

Limit = Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9, metavar="N", help="How many of the latest.")]

_COLOURS = {"done": "green", "ok": "green", "approve": "green", "running": "cyan", "stopped": "red"}


def threads(options: Options, limit: Limit = 50) -> None:
    """List the latest threads."""
    found = options.records().threads.recent(limit, options.user)
    if options.json:
        fields = ("status", "reason", "owner", "title", "updated")
        return print_json([{"thread": one.name, **{name: getattr(one, name) for name in fields}} for one in found])
    if not found:
        return note(f"No threads in {options.shown_store}.")
    rows = (
        (
            one.name,
            text(_status(one.status, one.reason), _COLOURS.get(one.status, "yellow")),
            _time(one.updated)[:-3],
            f"{brief(one.owner)}: {one.title}" if one.owner else one.title,
        )
        for one in found
    )
    return print_table(["Thread", "Status", "Updated", "First message"], rows)


def show(
    options: Options,
    name: ThreadArgument = None,
    thread: ThreadOption = None,
    full: Annotated[bool, typer.Option("--full", help="Show all of each call's arguments and result.")] = False,
) -> None:
    """Show a thread: its messages, calls and results, and what waits."""
    store = options.records()
    record = find(options, store, one_thread(name, thread))
    from toolrig.cli.answers import print_answer
    from toolrig.graph.checkpoint import checkpointer_for
    from toolrig.graph.session.output import Outputs
    from toolrig.graph.state import is_answer
    from toolrig.run import read_run, view
    from toolrig.tools.calls import is_from_user, meta

    reader = options.acting or (User(record.owner) if record.owner else None)
    latest = read_run(checkpointer_for(store), store, record.name, reader, Outputs())
    if options.json:
        return print_json(latest.to_dict())
    starts = [position for position, message in enumerate(latest.messages) if is_from_user(message)]
    turns = (latest.messages[start : end + 1] for start, end in pairwise(starts))
    late = ((said, meta(one).get("call")) for said, one in pairwise(latest.messages))
    answered_before = {call["id"]: said.text for said, call in late if call and is_answer(said)}
    for run in (*(view(record, turn, None, [], Outputs(), turn[0].id) for turn in turns), latest):
        words = words_for(run.prompt)
        out.print(text(f"> {run.prompt}", "bold"), soft_wrap=True)
        if names := attached(run, words):
            out.print(text(f"  {names}", "dim"), soft_wrap=True)
        for call in run.calls:
            if (said := answered_before.get(call.id)) and said != run.answer:  # which a follow-up has come after
                print_answer(said)
            _print_result(call, full, words)
        if run.answer is not None:
            out.line()
            print_answer(run.answer, run.unsupported)
        print_warnings(warnings(run, words))
        out.line()
    for waiting in latest.pending:
        print_pending(out, waiting, words)
    return out.print(text(usage_line(latest, words), "dim"), soft_wrap=True)


def pending(options: Options, name: ThreadArgument = None, thread: ThreadOption = None) -> None:
    """List the calls that wait for a person, across threads."""
    user = options.acting
    waiting = [
        one
        for one, owner in options.records().questions.waiting()
        if (name or thread) in (None, one.thread)
        and (not user or owner == user.id or one.approvers in user.permissions)
    ]
    if options.json:
        return print_json(waiting)
    for one in waiting:
        print_pending(out, one, words_for())
    how = "To decide: toolrig resume THREAD --approve ID, or --reject ID, with the run's --model and --tools."
    return note(how if waiting else f"Nothing waits in {options.shown_store}.")


def audit(
    options: Options,
    name: ThreadArgument = None,
    thread: ThreadOption = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's lines.")] = None,
    limit: Limit = 100,
) -> None:
    """Show the audit trail: each call, question and decision, oldest first."""
    entries = options.records().audit.entries(name or thread, tool, options.user, limit + 1, everybody=True)
    if len(entries) > limit:
        note(f"These are the latest {limit:,} lines. --limit gives more.")
    entries = entries[-limit:]
    if options.json:
        return print_json([entry._asdict() for entry in entries])
    if not entries:
        return note(f"No audit lines match in {options.shown_store}.")
    for one in entries:
        facts = [
            one.thread and f"thread {one.thread}",
            one.requester and f"for {one.requester}",
            one.approver and f"decided by {one.approver}",
            one.attempts > 1 and plural(one.attempts, "attempt"),
            one.attempts and duration(one.duration),
            one.cost and f"cost {money(one.cost)}",
        ]
        line = text(f"{_time(one.time)}  ", "dim").append_text(text(f"{one.event:8}  ", "not dim"))
        line += text(f"{brief(one.tool)}  ", "bold not dim")
        line += text(one.outcome, f"not dim {_COLOURS.get(one.outcome, 'yellow')}")
        out.print(line + text(f"  {brief(', '.join(map(str, filter(None, facts))), 600)}"), soft_wrap=True)
        for detail in filter(None, (one.args, one.detail)):
            out.print(text(f"    {brief(detail, 300)}"), soft_wrap=True)
    return None


def stats(options: Options, name: ThreadArgument = None, thread: ThreadOption = None) -> None:
    """Show calls, errors, durations and cost, by tool."""
    total = options.records().audit.stats(name or thread, options.user, everybody=True)
    if options.json:
        return print_json(asdict(total))

    def row(label: object, one: Stats) -> list[object]:
        kinds = ", ".join(f"{kind} {count}" for kind, count in sorted(one.errors.items()))
        timings = duration(one.p50), duration(one.p95)
        return [label, f"{one.calls:,}", f"{one.error_rate:.1%}", *timings, money(one.cost), kinds]

    rows = [*(row(brief(tool), one) for tool, one in total.tools.items()), row(text("All", "bold"), total)]
    print_table(["Tool", ">Calls", ">Errors", ">p50", ">p95", ">Cost", "Errors by type"], rows)
    return write(f"\nModel cost: {money(total.model_cost)}\n" if total.model_cost else "")


def find(options: Options, store: Store, name: str) -> Thread:
    if not (thread := store.threads.get(name)):
        raise ThreadNotFoundError(f"There is no thread named {name} in {options.shown_store}.")
    return thread


def usage_line(run: "Run", words: Words) -> str:
    return " · ".join([status_of(run, words), *usage_facts(run, len(run.calls), words)])


def print_warnings(lines: list[str]) -> None:
    """They belong to the answer, so they go where it goes."""
    if lines:
        out.print(text("\n".join(["", *(f"! {line}" for line in lines)]), "yellow"), soft_wrap=True)


def _print_result(call: "Result", full: bool, words: Words, indent: str = "") -> None:
    is_shown = print_call(out, call, words, indent)
    if full:
        lines = f"{to_json(call.args)}\n{call.view}".split("\n")
        write("".join(f"{indent}  │ {line}\n" for line in lines))
    elif not is_shown and not call.steps:
        out.print(text(f"{indent}  {brief(call.view)}", "dim"), no_wrap=True, overflow="ellipsis")
    for step in call.steps:
        _print_result(step, full, words, f"{indent}  ")


def _status(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
