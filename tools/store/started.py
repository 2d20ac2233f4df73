"""Writes as the ledger has them, for a run that has not come to their results."""

import time
from collections.abc import Collection, Mapping

from toolrig.tools.calls import Result, Slot, parse_exact
from toolrig.tools.errors import ToolExecutionError
from toolrig.tools.store import Store
from toolrig.tools.store.ledger import Claim


def started_writes(store: Store, thread: str, within: Collection[str] | None = None) -> Mapping[str, Result]:
    """By slot, all of the thread's, or those `within` the calls at some slots."""
    claims = store.ledger.claims(thread)
    latest = {claim.slot: claim for claim in claims if within is None or Slot(claim.slot).top in within}
    return {slot: write for slot, claim in latest.items() if (write := _write(store, claim))}


def delegated_writes(store: Store, claim: Claim) -> list[Result]:
    """The writes of the sub-agent that the claim is a call to, if it is one."""
    parts = (part for part in store.threads.parts_of(claim.thread) if part.name.endswith(f":{claim.key[:16]}"))
    return [write for part in parts for write in started_writes(store, part.name).values()]


def is_writing(store: Store, thread: str, since: float) -> bool:
    """Whether a write that began after that time is under way, in the thread or in one of its sub-agents."""
    claims = store.ledger.claims(thread, unresolved_only=True)
    if any(claim.state == "running" and claim.created > since for claim in claims):
        return True
    parts = store.threads.parts_of(thread) if claims else ()
    return any(is_writing(store, part.name, since) for part in parts if part.status != "done")


def _write(store: Store, claim: Claim) -> Result | None:
    if claim.result:
        return Result.from_record(claim.result)
    steps = delegated_writes(store, claim)
    if claim.state == "paused" and not steps:
        return None
    write = Result(claim.slot, claim.tool, parse_exact(claim.args), started=claim.created, attempts=1, steps=steps)
    if claim.state == "running" or any(step.running for step in steps):
        write.running = write.waiting = True
        write.duration = time.time() - claim.created
    else:
        outcome = "before it finished" if claim.state == "paused" else "and whether it took effect is unknown"
        write.error = ToolExecutionError(f"The call was interrupted {outcome}.", uncertain=claim.state != "paused")
        write.view = write.error.message
    return write
