"""`toolrig chat`: messages and commands, from a person or from a pipe."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolrig.cli.commands import report
from toolrig.cli.conversation import Conversation
from toolrig.cli.terminal import Code, err, has_person, note, print_json
from toolrig.formatting import brief, status_of
from toolrig.tools.calls import is_from_user
from toolrig.tools.errors import ThreadNotFoundError, ToolrigError

_COMMANDS = "/help", "/attach", "/new", "/resume", "/exit"
_THREADS_RECALLED = 20


def hold_chat(talk: Conversation) -> Code:
    talk.is_chat = talk.asks
    with contextlib.suppress(ThreadNotFoundError):
        _recap(talk)
    note(talk.words("chat_opens", thread=talk.thread, model=talk.options.model))
    runs: list[dict[str, Any]] = []
    code, goes_on = Code.DONE, True
    for line in _typed(talk) if has_person() else map(str.strip, sys.stdin):
        try:
            if line in ("/exit", "/quit", "exit", "quit"):
                break
            if line == "/new":
                talk.start_anew()
                note(talk.words("chat_new", thread=talk.thread))
            elif line.startswith("/attach "):
                talk.attach(paths := _paths(line.removeprefix("/attach ").strip()))
                note(talk.words("chat_attached", names=", ".join(path.name for path in paths)))
            elif line != "/resume" and re.fullmatch(r"/[a-z?]*", line):  # a message may well start with a path
                _help(talk)
            elif line:
                latest = talk.resume() if line == "/resume" else talk.send(line)
                runs += [latest.to_dict()] if talk.options.json else []
                code = talk.conclude(latest)
                goes_on = code == Code.DONE or (code == Code.WAITING and talk.waits_for_others(latest))
        except ToolrigError as error:
            report(error, as_json=False)
            code, goes_on = Code.ERROR, False
        except KeyboardInterrupt:  # before the message was stored
            code, goes_on = Code.INTERRUPTED, False
        # In a script, the next line must not decline a waiting call, or follow a request that did not finish.
        if not goes_on and not talk.asks:
            break
    if talk.options.json:
        print_json(runs)
    return Code.INTERRUPTED if talk.interrupted and not talk.asks else code


def _paths(typed: str) -> list[Path]:
    """One path as it is, or paths as a terminal spells the files that are dropped on it."""
    with contextlib.suppress(ValueError):
        if not os.path.exists(os.path.expanduser(typed)):  # noqa: PTH110, PTH111 (pathlib's raise on odd names)
            return [Path(word.strip('"')) for word in shlex.split(typed, posix=os.name == "posix")]
    return [Path(typed)]


def _typed(talk: Conversation) -> Iterator[str]:
    from toolrig.cli.keyboard import Composer

    composer = Composer(lambda: _earlier_messages(talk), _described(talk))
    warned = False
    with contextlib.suppress(EOFError):
        while True:
            err.line()
            if (line := composer.read()) is not None:
                yield line
            elif warned:
                return
            else:
                note(talk.words("chat_again"))
            warned = line is None


def _earlier_messages(talk: Conversation) -> Iterator[str]:
    for name in talk.options.own_threads(talk.agent.store)[:_THREADS_RECALLED]:
        with contextlib.suppress(ToolrigError):
            messages = talk.agent.get_run(name, user=talk.user).messages
            yield from (str(one.text) for one in reversed(messages) if is_from_user(one))


def _recap(talk: Conversation) -> None:
    run = talk.current()
    note(talk.words("chat_recap", n=sum(map(is_from_user, run.messages)), status=status_of(run, talk.words)))
    note(f"  {brief(run.prompt)}", "bold")
    if run.answer is not None:
        note(f"  {brief(run.answer, 400)}", "")
    else:
        note(f"{talk.words('go_on')} /resume", "yellow")


def _described(talk: Conversation) -> dict[str, str]:
    return {name: talk.words(f"help_{name[1:]}") for name in _COMMANDS}


def _help(talk: Conversation) -> None:
    for name, meaning in _described(talk).items():
        note(f"{name:9}{meaning}", "")
    note(talk.words("help_keys"))
