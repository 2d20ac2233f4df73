"""SIGKILL a payment run at random moments, then check that no effect was repeated and no thread lost.

python benchmarks/kills.py [--kills 200] [--store URL]
"""

import argparse
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.killing import effects, exit_code, recover, start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--store", help="an empty PostgreSQL database; by default a temporary SQLite file")
    options, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        store, log = options.store or f"{folder}/runs.db", f"{folder}/effects"
        began = time.perf_counter()
        assert exit_code(start(recover, store, log, "confirm", ["timing"])) == 0
        length = time.perf_counter() - began
        kills, payments_before_kill, threads = 0, [], []
        while kills < options.kills:
            threads.append(thread := f"t{len(threads)}")
            mode = rng.choice(["plain", "confirm", "deferred"])
            while True:  # the process that takes a thread over may be killed as well
                process = start(recover, store, log, mode, [thread])
                if kills < options.kills:
                    time.sleep(rng.uniform(0, length))
                    process.kill()
                if (code := exit_code(process)) != -signal.SIGKILL:
                    break
                kills += 1
                payments_before_kill.append(len(effects(log, thread)))
            assert code == 0, f"thread {thread} was lost"
        made = [[order for order, _ in effects(log, thread)] for thread in threads]
    repeated = sum(len(orders) - len(set(orders)) for orders in made)
    unfinished = sum(set(orders) != {"a", "b"} for orders in made)
    spread = ", ".join(f"{payments_before_kill.count(n)} after {n}" for n in range(3))
    print(f"{kills} kills in {len(threads)} threads of two payments ({spread}).")
    print(f"Effects repeated: {repeated}. Threads unfinished: {unfinished}.")
    sys.exit(bool(repeated or unfinished))


if __name__ == "__main__":
    main()
