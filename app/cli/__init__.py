"""The `toolrig` command. Its modules import model and data libraries only inside the commands that need them."""

import os

import typer

from toolrig.cli import control, doctor, evaluate, records, runs, tools
from toolrig.cli.commands import Command, Group, command

app = typer.Typer(
    name="toolrig",
    cls=Group,
    help="A tool-calling agent that can be trusted with real tools. Start with: toolrig demo",
    epilog="Exit codes: 0 done, 1 error, 2 wrong usage, 3 waiting for a person, 4 stopped, 130 Ctrl-C.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _panel, _commands in {
    "Talk to the agent": [runs.demo, runs.run, runs.chat, runs.resume, control.cancel, doctor.doctor],
    "See what happened": [records.threads, records.show, records.pending, records.audit, records.stats],
    "Clean up": [control.delete, control.prune],
    "Work on tools": [tools.tools, tools.call, tools.lint, evaluate.eval, tools.mcp],
}.items():
    for _function in _commands:
        app.command(cls=Command, rich_help_panel=_panel)(command(_function))  # type: ignore[arg-type]


def main() -> None:
    try:
        app()
    finally:
        os.dup2(2, 1)  # a tool that timed out may still be printing
