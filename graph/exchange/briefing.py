"""The tables that a user's message names or carries, described with the message so that no turn is spent asking."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage

from toolrig.graph.state import new_id
from toolrig.tools.calls import Call, Result, meta, results_in
from toolrig.tools.definition.guide import TABLE_FILE, Briefing
from toolrig.tools.errors import ToolError
from toolrig.tools.pipeline.attachments import attachments_of, has_attachments, stow
from toolrig.tools.pipeline.call import run_call
from toolrig.tools.pipeline.scope import Batch, Listener, Scope
from toolrig.tools.safety.untrusted import wrap
from toolrig.tools.util.concurrency import in_thread


async def briefing(batch: Batch, messages: Sequence[BaseMessage], is_small: bool) -> dict[str, Any]:
    """Notes for the latest message: the `tables` that it names, unless the thread knows them as they are now.

    They are read through the pipeline, so permissions, redaction, the audit trail and the untrusted mark all apply.
    """
    scope, message = batch.scope, messages[-1]
    briefers = [(one, one.handler.guide) for one in scope.tools.catalogue if isinstance(one.handler.guide, Briefing)]
    if not briefers or "tables" in meta(message) or "placed" in meta(message):
        return {}
    known, tables, placed = _noted(messages, "tables"), dict[str, str](), dict[str, str]()
    quiet, words = replace(batch, scope=replace(scope, listener=Listener())), str(message.text)
    for entry, guide in briefers:
        if has_attachments(message) and not placed and entry in scope.tools.offered():
            placed, words = await in_thread(_place, scope, guide, messages)
        for arguments in await in_thread(guide.calls, words, scope.user, is_small and not known):
            slot = f"briefing-{new_id()}"
            result = await run_call(quiet, Call(slot, entry.name, arguments, slot, origin="code"))
            if isinstance(result, Result) and result.ok:
                tables |= {name: wrap(text, entry.name) for name, text in guide.summary(result.data).items()}
    tables = {name: text for name, text in tables.items() if known.get(name) != text}
    return {name: notes for name, notes in (("tables", tables), ("placed", placed)) if notes}


def _place(scope: Scope, guide: Briefing, messages: Sequence[BaseMessage]) -> tuple[dict[str, str], str]:
    """Give the tools the message's attached tables. Returns their paths by handle, and its words with those paths."""
    store, placed, words = scope.store, dict[str, str](), str(messages[-1].text)
    for file in attachments_of(stow(store.contents, scope.thread, messages[-1])):
        if TABLE_FILE.fullmatch(Path(file.name).suffix) and (data := store.contents.image(scope.thread, file.handle)):
            earlier = _noted(messages, "placed").get(file.handle, "")
            with contextlib.suppress(ToolError, OSError):  # then the model is sent its text
                own = partial(store.belongings.own_file, scope.thread)
                placed[file.handle] = guide.place(earlier or file.name, data, scope.user, own)
                words = words.replace(file.name, "")  # the workspace may have another file of that name
    return placed, "\n".join([*placed.values(), words])


def tables_in(scope: Scope, messages: Sequence[BaseMessage]) -> list[str]:
    """The tables that the thread knows, from a briefing or from the model's own call."""
    briefers = {one.name: one.handler.guide for one in scope.tools.catalogue if isinstance(one.handler.guide, Briefing)}
    if not briefers:
        return []
    names = list(_noted(messages, "tables"))
    for result in results_in(one for one in messages if one.type == "tool" and one.name in briefers):
        if result.ok and isinstance(result.data, dict):
            names += briefers[result.tool].summary(result.data)
    return list(dict.fromkeys(names))


def _noted(messages: Sequence[BaseMessage], key: str) -> dict[str, str]:
    return {name: text for one in messages if one.type == "human" for name, text in meta(one).get(key, {}).items()}
