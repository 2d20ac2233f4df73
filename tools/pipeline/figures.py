"""Checking the figures of a text against a thread, if the thread is about data."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from toolrig.tools.calls import Result, meta, results_in
from toolrig.tools.definition.guide import TABLE_FILE
from toolrig.tools.pipeline.attachments import attachments_of
from toolrig.tools.pipeline.scope import Batch, Scope
from toolrig.tools.util.serialise import to_json

UNSUPPORTED = "unsupported_figures"  # a result with this key lists figures, and backs none
_DATA = ("data", "database")


def is_about_data(scope: Scope, messages: Sequence[BaseMessage]) -> bool:
    """Whether a table was named or a data tool called, or the agent is good for nothing else."""
    if not scope.checks_figures or not messages:
        return False
    kinds = {entry.name: entry.policy.category for entry in scope.tools.catalogue}
    if names := {name for name, kind in kinds.items() if kind in _DATA}:
        if all(kind in (*_DATA, "math") for kind in kinds.values()):
            return True
        # Reading a result parses it, so those of other tools are read only if they have steps or came late.
        likely = (one for one in messages if not one.name or one.name in names or "steps" in meta(one))
        if any(one.tool in names for result in results_in(likely) for one in (result, *result.steps)):
            return True
    said = [one for one in messages if one.type == "human"]
    words = "\n".join(one.content if isinstance(one.content, str) else one.text for one in said)
    return bool(TABLE_FILE.search(words)) or any("tables" in meta(one) for one in said)


def unsupported_in(text: str, scope: Scope, messages: Sequence[BaseMessage], more: Iterable[Result] = ()) -> list[str]:
    """The figures in the text that neither a result nor the user backs. The system prompt counts as the user's."""
    from toolrig.tools.safety.figures import unsupported

    said = [one for one in messages if one.type in ("human", "system") and not meta(one).get("note")]
    given = [scope.instructions, *(part for one in said for part in (one.text, *meta(one).get("tables", {}).values()))]
    documents = (scope.store.contents.result(scope.thread, file.handle) for one in said for file in attachments_of(one))
    given += [stored[0] for stored in documents if stored]
    found = (source for result in (*results_in(messages), *more) for source in _sources(result))
    return unsupported(text, [*((str(one), "") for one in given), *found])


def unsupported_by(batch: Batch, text: str) -> list[str]:
    """For a text that one of the batch's calls would save or send."""
    if not is_about_data(batch.scope, batch.messages):
        return []
    return unsupported_in(text, batch.scope, batch.messages, list(batch.finished.values()))


def prose_in(arguments: Any) -> Iterator[str]:
    """The arguments that are written for a person to read, unlike an address, an id or a query."""
    if isinstance(arguments, dict | list):
        for name, value in arguments.items() if isinstance(arguments, dict) else enumerate(arguments):
            yield from () if name in ("sql", "code") else prose_in(value)
    elif isinstance(arguments, str) and (" " in arguments.strip() or not arguments.isascii()):
        yield arguments


def _sources(result: Result) -> Iterator[tuple[str, str]]:
    """What the model was shown of a result, with what it sent to get that."""
    if f'"{UNSUPPORTED}":' in result.view:
        return
    view, sent = result.view, to_json(result.args)
    if result.handle and result.is_json:  # JSON that was cut is read as lines, where no comma may join two numbers
        view = view.replace("],[", "\n").replace("},{", "\n").replace(",", ", ")
    yield view, sent
    yield "\n".join([result.note, *result.cautions]), sent
