"""The commands that end things: cancel, delete and prune. They need no model."""

import re
from datetime import timedelta
from typing import Annotated

import typer

from toolrig.cli.options import Options, ThreadArgument, ThreadOption, one_thread
from toolrig.cli.records import find
from toolrig.cli.terminal import Code, has_person, note, print_json, write
from toolrig.formatting import plural
from toolrig.tools.errors import ThreadNotFoundError

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even at a terminal.")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def cancel(options: Options, name: ThreadArgument = None, thread: ThreadOption = None) -> None:
    """Stop a thread's run, whichever process runs it. It can be resumed."""
    from toolrig.tools.store.stops import stop_runs

    store, name = options.records(), one_thread(name, thread)
    try:
        threads = store.family(name)
    except ThreadNotFoundError:
        raise ThreadNotFoundError(f"There is no thread named {name} in {options.shown_store}.") from None
    for one in threads if options.user else ():
        one.check_open_to(options.user)
    if not (was_running := stop_runs(store.threads, threads)):
        note(f"Thread {name} is not running.", "")
    elif any(one.status == "running" and one.ending for one in store.family(name)):
        note(f"Thread {name} is cancelled, but its process is busy and has not stopped it yet.", "yellow")
    else:
        note(f"Cancelled the run of thread {name}. `toolrig resume` goes on with it.", "")
    if options.json:
        print_json({"thread": name, "cancelled": was_running})


def delete(
    options: Options,
    name: ThreadArgument = None,
    thread: ThreadOption = None,
    yes: Yes = False,
) -> Code:
    """Delete a thread's messages, results, ledger and audit lines."""
    store = options.records()
    record = find(options, store, one_thread(name, thread))
    if options.user:
        record.check_open_to(options.user)
    if _asks(options, yes) and not typer.confirm(f"Delete thread {record.name} for good?"):
        return Code.ERROR
    store.delete_thread(record, options.user)
    note(f"Deleted thread {record.name}.", "")
    if options.json:
        print_json({"deleted": record.name})
    return Code.DONE


def prune(
    options: Options,
    older_than: Annotated[str, typer.Option(metavar="AGE", help="How long they have been idle, such as 30d or 12h.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and delete nothing.")] = False,
    yes: Yes = False,
) -> Code:
    """Delete the threads that have been idle for long, but none that waits or runs."""
    store, age = options.records(), _age(older_than)
    names = [one.name for one in store.retention.old(age, options.user)] if dry_run or _asks(options, yes) else []
    if not dry_run:
        if names and not typer.confirm(f"Delete {plural(len(names), 'thread')} for good?"):
            return Code.ERROR
        names = store.prune(age, options.user)
    if options.json:
        print_json({"would_delete" if dry_run else "deleted": names})
    else:
        write("".join(f"{name}\n" for name in names))
    note(f"{'Would delete' if dry_run else 'Deleted'} {plural(len(names), 'thread')} in {options.shown_store}.", "")
    return Code.DONE


def _asks(options: Options, yes: bool) -> bool:
    return has_person() and not (yes or options.json)


def _age(text: str) -> timedelta:
    """A bare number could be days or seconds, and "m" months or minutes. A wrong guess would delete too much."""
    if text.strip() == "0":
        return timedelta()
    found = re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?) *([a-z]+)", text.strip())
    if not found or found[2] == "m" or not (unit := _UNITS.get(found[2][0], "")).startswith(found[2]):
        raise typer.BadParameter(f"--older-than takes a number and s, min, h, d or w, such as 30d, not {text!r:.40}.")
    return timedelta(**{unit: float(found[1])})
