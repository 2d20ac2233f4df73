"""Which threads are old enough to be deleted."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from toolrig.tools.errors import ConfigError
from toolrig.tools.store.approvals import Questions
from toolrig.tools.store.ledger import Ledger
from toolrig.tools.store.threads import Thread, Threads


@dataclass
class Retention:
    threads: Threads
    ledger: Ledger
    questions: Questions

    def old(self, age: timedelta | float, owner: str | None) -> Iterator[Thread]:
        """Each thread that has been idle for that long, as it was before that was checked.

        So whoever then holds it knows that nothing has happened to it since.
        """
        seconds = age.total_seconds() if isinstance(age, timedelta) else age
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
            raise ConfigError(f"older_than must be a timedelta or a number of seconds, 0 or more, not {age!r:.80}.")
        since = time.time() - seconds
        for name in self.threads.untouched(since, owner):
            if thread := self.threads.get(name):
                # The nodes of another graph have a thread each, and that graph's run may be at any of them.
                family = self.threads.parts_of(thread.parent) if thread.parent else []
                if all(self._is_idle(one, since) for one in family or [thread]):
                    yield thread

    def _is_idle(self, thread: Thread, since: float) -> bool:
        if thread.is_half_erased:
            return True
        if thread.status == "running" or thread.updated > since or self.threads.has_calls_since(thread.name, since):
            return False
        if any(one.state == "running" for one in self.ledger.claims(thread.name, unresolved_only=True)):
            return False
        if any(one.ending != "expired" for one in self.questions.of(thread.name)):
            return False
        return all(self._is_idle(part, since) for part in self.threads.parts_of(thread.name))
