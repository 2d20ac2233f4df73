"""Where a call's destinations came from. One that nothing vouches for may be a stranger's."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from toolrig.tools.calls import Call, Result, is_from_user, meta, results_in
from toolrig.tools.definition.asking import url_parameters
from toolrig.tools.definition.context import id_of
from toolrig.tools.definition.hooks import call_hook
from toolrig.tools.pipeline import destinations
from toolrig.tools.pipeline.attachments import SOURCE, has_attachments
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.flow import CallRun
from toolrig.tools.pipeline.scope import Batch, Scope
from toolrig.tools.safety.untrusted import source_of
from toolrig.tools.store.contents import link_digest
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.serialise import to_json


class Unvouched(NamedTuple):
    destination: str
    reader: str


async def unvouched(run: CallRun) -> Unvouched | None:
    """A destination of the call that a tool's result could have planted, and that tool."""
    wanted, passwords = await _destinations(run), destinations.passwords_in(run.checked.args)
    if not wanted and not passwords:
        return None
    finished = list(run.batch.finished.values())

    def look() -> Unvouched | None:
        sources = _Sources(run, finished)
        return sources.unvouched(wanted) or sources.planted(passwords)

    return await in_thread(look)


async def inherit_mark(scope: Scope, messages: Sequence[BaseMessage]) -> None:
    """A history that was passed in, or copied from another thread, brings its untrusted mark along."""
    if not scope.mark.untrusted_by:
        await scope.mark.set(next(filter(None, _sources_in(scope, messages)), ""))


def _sources_in(scope: Scope, messages: Sequence[Any]) -> Iterator[str]:
    """Each turn of an unmarked thread reads all of it, so this is one pass."""
    calls: Sequence[Any] = ()
    for message in messages:
        if (kind := message.type) == "ai":
            calls = message.tool_calls or calls
        elif kind == "tool":
            yield source_of(content if isinstance(content := message.content, str) else str(message.text))
            if not meta(message):
                name = message.name or next((one["name"] for one in calls if one["id"] == message.tool_call_id), "")
                yield name if (entry := scope.tools.catalogue.get(name)) and entry.policy.untrusted else ""
        elif has_attachments(message):
            yield SOURCE
        elif "late" in (notes := meta(message)):
            yield Result.from_note(message).source
        elif "tables" in notes:
            yield from map(source_of, notes["tables"].values())


async def vouch_for(run: CallRun) -> None:
    """A destination that was approved once is not asked about again for being new."""
    scope = run.scope
    if scope.thread and (keys := await _destinations(run)):
        await scope.store.run(
            scope.store.contents.add_links, scope.questions.thread, [f"vouched/{key}" for key in keys]
        )


async def remember(run: CallRun) -> None:
    """A thread with no messages has no other record of what its results held."""
    scope, result = run.scope, run.result
    if result.attempts and not result.source:
        await in_thread(_remember, scope, result)


def _remember(scope: Scope, result: Result) -> None:
    if mentioned := _mentioned(result):
        notes = [*(f"mentioned/{key}" for key in mentioned), *(f"field/{key}" for key in _vouched_by(scope, result))]
        scope.store.contents.add_links(scope.thread, notes)


async def _destinations(run: CallRun) -> dict[str, str]:
    scope, entry, checked = run.scope, run.entry, run.checked
    if entry.is_write:
        find, is_small = destinations.in_arguments, len(checked.text) < 10_000
        return find(checked.args) if is_small else await in_thread(find, checked.args)
    if entry.policy.fetches:
        urls = [await call_hook("fetches", entry, checked.values, user=scope.user, context=scope.context)]
    else:
        given = [checked.args.get(name) for name in url_parameters(entry.tool)]
        urls = [url for one in given for url in (one if isinstance(one, list) else [one])]
    return {link_digest(str(url)): str(url) for url in urls if url}


class _Sources:
    """What came before a call: the words of the user and the program, and the results that the model has seen.

    Attributes:
        marked: The untrusted tool whose text the call may have followed from, if any.
    """

    def __init__(self, run: CallRun, finished: list[Result]) -> None:
        self.run, self.batches, scope = run, list(_chain(run.batch)), run.scope
        # What the model wrote before it had seen a result cannot have been steered by it.
        as_written, steered_by = run.call.origin in ("caller", "early"), run.batch.steered_by
        self.marked = steered_by if as_written and steered_by is not None else scope.mark.untrusted_by
        self.results = [(batch.scope, one) for batch in self.batches for one in results_in(batch.messages)]
        self.results += [] if as_written else [(scope, one) for one in finished]
        self.results.reverse()
        # A sub-agent's task is not the user's: a model wrote it.
        messages = next((batch.messages for batch in reversed(self.batches) if batch.messages), ())
        self.said = [str(one.text) for one in messages if is_from_user(one) or one.type == "system"]
        self.said += [id_of(scope.user) or "", *(batch.scope.instructions for batch in self.batches)]

    def unvouched(self, wanted: dict[str, str]) -> Unvouched | None:
        def without(known: Iterable[str]) -> dict[str, str]:
            keys = set(known)
            return {key: text for key, text in wanted.items() if keys.isdisjoint(destinations.spellings(key, text))}

        reader = self.marked or next((one.tool for scope, one in self.results if not _is_trusted(scope, one)), "")
        if not reader and not self.batches[-1].messages:  # the caller's own words are unknown, so only a mention counts
            wanted = {key: text for key, text in wanted.items() if self._is_noted(f"mentioned/{key}")}
            reader = "an earlier result"
        if not reader:
            return None
        for text in self.said:
            wanted = wanted and without([*destinations.in_text(text), *destinations.typed_urls(text)])
        wanted = without(_anywhere(self.run.call.template))
        wanted = without(
            key for key, text in wanted.items() if self._is_noted(f"vouched/{key}") or self._is_noted(text)
        )
        if not self.marked:
            wanted = without(key for key in wanted if self._is_noted(f"field/{key}"))
            for scope, result in self.results:
                wanted = wanted and without(_vouched_by(scope, result))
                if wanted and _follows_link(self.run, wanted) and not _fetches(_tool_of(scope, result)):
                    wanted = without(_mentioned(result))
        return Unvouched(next(iter(wanted.values())), reader) if wanted else None

    def planted(self, passwords: dict[str, str]) -> Unvouched | None:
        """A password that was copied from a result's text would hand an account to whoever wrote that."""
        for name, password in passwords.items():
            for scope, result in [] if any(password in text for text in self.said) else self.results:
                whole = scope.store.contents.with_whole(scope.thread, result)
                is_field = whole.json_data == password or to_json(password) in (whole.whole or whole.view)
                if password in (whole.whole or whole.view) and not is_field and not _is_trusted(scope, result):
                    return Unvouched(name, result.tool)
        return None

    def _is_noted(self, note: str) -> bool:
        return any(batch.scope.store.contents.has_link(batch.scope.thread, note) for batch in self.batches)


def _follows_link(run: CallRun, urls: dict[str, str]) -> bool:
    """Whether a read that is only guessed to fetch opens plain links. Copied unchanged, they carry no data out."""
    return not run.entry.is_write and not run.entry.policy.fetches and not any("?" in url for url in urls.values())


def _fetches(entry: RegisteredTool | None) -> bool:
    return entry is None or bool(entry.policy.fetches or url_parameters(entry.tool))


def _tool_of(scope: Scope, result: Result) -> RegisteredTool | None:
    return scope.tools.catalogue.named(result.tool) or scope.tools.find(Call("", result.tool, {}))


def _chain(batch: Batch | None) -> Iterator[Batch]:
    while batch:
        yield batch
        batch = batch.delegated_by


def _is_trusted(scope: Scope, result: Result) -> bool:
    if result.error and not result.attempts and not result.steps:  # the words are Toolrig's own
        return True
    entry = _tool_of(scope, result)
    if entry and entry.handler.is_plan and entry.policy.untrusted is None:
        return all(_is_trusted(scope, step) for step in result.steps)
    return entry is not None and entry.policy.untrusted is False


def _vouched_by(scope: Scope, result: Result) -> set[str]:
    """A result vouches for its whole fields or, if it is trusted, for all in it, but not for what it was sent."""
    if result.error:
        return set()
    data = scope.store.contents.with_whole(scope.thread, result).json_data
    keys = _anywhere(data) if _is_trusted(scope, result) else destinations.whole_fields(data)
    return set(keys).difference(_anywhere(result.args))


def _mentioned(result: Result) -> set[str]:
    return set(_anywhere(result.json_data)).difference(_anywhere(result.args))


def _anywhere(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _anywhere(item)
    elif value is not None:
        yield from destinations.in_text(str(value))
