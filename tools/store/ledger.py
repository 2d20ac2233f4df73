"""The effect ledger: a write is claimed before it starts, and its result is recorded after."""

import json
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolrig.tools.store.engines.base import Engine, Statement
from toolrig.tools.util.serialise import to_json

# running: started, with no result yet      done: its result went to the caller
# unknown: ended, and may have happened     late: its result came after the caller gave up
# paused: waits for a person, part way      settled: a later claim, a person or a summary has accounted for it
State = Literal["running", "done", "unknown", "late", "paused", "settled"]

_COLUMNS = "thread, slot, attempt, reply, turn, tool, args, meaning, key, holder, state, result, created"
_ONE = "thread = ? AND slot = ? AND attempt = ?"


@dataclass
class Claim:
    """One start of one write. `args` is canonical JSON, and `key` the idempotency key.

    Two flags are not stored: `lost`, if the thread's history lacks its reply, and `under_way`, while its caller waits.
    """

    thread: str
    slot: str
    attempt: int
    reply: str
    turn: str
    tool: str
    args: str
    meaning: str
    key: str
    holder: str = ""
    state: State = "running"
    result: dict[str, Any] | None = None
    created: float = field(default_factory=time.time)
    lost: bool = False
    under_way: bool = False

    @property
    def place(self) -> tuple[str, str, int]:
        return self.thread, self.slot, self.attempt


@dataclass
class Ledger:
    engine: Engine

    def claims(self, thread: str, unresolved_only: bool = False) -> list[Claim]:
        """A thread's claims, oldest first. One whose holder no longer runs it reads as unknown."""
        where = "AND state NOT IN ('done', 'settled')" if unresolved_only else ""
        sql = f"SELECT {_COLUMNS} FROM toolrig_ledger WHERE thread = ? {where} ORDER BY created"
        claims = [Claim(*row) for row in self.engine.query(sql, thread)]
        for claim in claims:
            stored: Any = claim.result
            if claim.state == "running" and not self.engine.holds(claim.holder, claim.place):
                self.record(claim, "unknown", None)
                # Its holder may have recorded a result between the two looks.
                ((claim.state, stored),) = self.engine.query(
                    f"SELECT state, result FROM toolrig_ledger WHERE {_ONE}", *claim.place
                )
            claim.result = json.loads(stored) if stored else None
        return claims

    def claim(self, claim: Claim, settles: list[Claim], *also: Statement) -> bool:
        """Take the claim's place, durably. False if somebody else has."""
        claim.holder = self.engine.announce()
        if self.engine.active.setdefault(claim.place, claim) is not claim:
            return False
        row = (*claim.place, claim.reply, claim.turn, claim.tool, claim.args, claim.meaning, claim.key, claim.holder)
        taken = 0
        try:
            taken = self.engine.write(
                (
                    f"INSERT INTO toolrig_ledger ({_COLUMNS}) VALUES ({'?, ' * 12}?) ON CONFLICT DO NOTHING",
                    [(*row, claim.state, claim.result and to_json(claim.result), claim.created)],
                ),
                (f"UPDATE toolrig_ledger SET state = 'settled' WHERE {_ONE}", [one.place for one in settles]),
                *also,
                durable=True,
            )
        finally:
            if not taken or claim.state != "running":
                del self.engine.active[claim.place]
        return bool(taken)

    def inherit(self, thread: str, earlier: Collection[str], since: float) -> None:
        """Give a thread the writes that others have started since some time, so that it does not repeat them."""
        for claim in (one for name in earlier for one in self.claims(name)):
            if claim.created >= since and claim.state != "settled":
                # A call that stopped part way cannot go on from there in another thread, so no call must match it.
                tool = f"{claim.tool} (part way)" if claim.state == "paused" else claim.tool
                self.claim(
                    replace(claim, thread=thread, tool=tool, state=claim.state if claim.result else "unknown"), []
                )

    def settle_all_but(self, thread: str, replies: Collection[str | None]) -> None:
        """Account for the finished writes of every other reply."""
        sql = "SELECT DISTINCT reply FROM toolrig_ledger WHERE thread = ? AND state = 'done'"
        if gone := [(thread, reply) for (reply,) in self.engine.query(sql, thread) if reply not in replies]:
            settle = "UPDATE toolrig_ledger SET state = 'settled' WHERE thread = ? AND reply = ? AND state = 'done'"
            self.engine.write((settle, gone))

    def record(self, claim: Claim, state: State, result: dict[str, Any] | None, *also: Statement) -> None:
        """End a claim. A result replaces "unknown", and nothing replaces a result."""
        allowed = "state = 'running'" if result is None else "(result IS NULL OR state = 'late')"
        sql = f"UPDATE toolrig_ledger SET state = ?, result = ? WHERE {_ONE} AND {allowed}"
        try:
            self.engine.write((sql, [(state, result and to_json(result), *claim.place)]), *also)
            claim.state, claim.result = state, result
        finally:
            if self.engine.active.get(claim.place) is claim:
                del self.engine.active[claim.place]
