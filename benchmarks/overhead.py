"""Framework overhead: Toolrig beside its peers, each in its own process, against one scripted model server.

python benchmarks/overhead.py [--rounds N] [--only TEXT]
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from frameworks import FRAMEWORKS
from model_server import script, serving

import toolrig

DURABLE = "LangChain, durable"
PEERS = ["LangChain", DURABLE, "Pydantic AI", "OpenAI Agents"]
START = "Process start to first answer (wall)"
WORK = {
    "200 steps": {"prompt": script(steps=200), "calls": 200, "repeats": 1},
    "64 calls in one reply": {"prompt": script(steps=1, width=64), "calls": 64, "repeats": 11},
    "5 steps": {"prompt": script(steps=5), "calls": 5, "repeats": 15},
    "50 runs of 5 steps at once": {"prompt": script(steps=5), "calls": 5, "repeats": 1, "at_once": 50},
    "A sub-agent of 5 steps": {
        "prompt": script(steps=1, delegate=5),
        "warm_up": script(steps=1, delegate=2),
        "calls": 5,
        "repeats": 15,
        "delegates": True,
    },
    "200 steps, streamed": {"prompt": script(steps=200), "calls": 200, "repeats": 1, "stream": True},
    "5,000 deltas, streamed": {"prompt": script(deltas=5000), "calls": 0, "repeats": 3, "stream": True},
    START: {"prompt": script(steps=1), "calls": 1, "repeats": 1, "warm_up": None},
}


def environment(url):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLRIG_", "LANG", "OPENAI_"))}
    return {**kept, "OPENAI_BASE_URL": url, "OPENAI_API_KEY": "bench", "PYDANTIC_AI_NO_BANNER": "1"}


def compile_toolrig():
    """As pip does when it installs, and has done for the peers. In a clone, PYTHONDONTWRITEBYTECODE prevents it."""
    folder = Path(toolrig.__file__).parent
    for package in (folder, folder / "graph", folder / "tools", folder / "prompts"):
        compileall.compile_dir(package, quiet=1)


def once(url, name, work):
    arguments = json.dumps({"name": name, "warm_up": script(steps=2, width=2), **work})
    command = [sys.executable, Path(__file__).with_name("frameworks.py").absolute(), arguments]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        output = subprocess.check_output(command, cwd=folder, env=environment(url))
        return {"wall": time.perf_counter() - start, **json.loads(output.splitlines()[-1])}


def row(title, figures, show):
    ours, kept = figures["Toolrig"], [figures[name] for name in PEERS if figures[name]]
    cells = [show(figures[name]) if figures[name] else "" for name in FRAMEWORKS]
    print(f"| {title} | {' | '.join(cells)} | {min(kept) / ours:.1f}x | {figures[DURABLE] / ours:.1f}x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the median of this many is shown")
    parser.add_argument("--only", default="", help="only the rows whose title holds this text")
    options = parser.parse_args()
    compile_toolrig()
    print(f"| CPU time | {' | '.join(FRAMEWORKS)} | Best peer ÷ Toolrig | Durable ÷ Toolrig |")
    print("|---" * (len(FRAMEWORKS) + 3) + "|")
    with serving() as url:
        for title, work in WORK.items():
            if options.only not in title:
                continue
            rounds = [{name: once(url, name, work) for name in FRAMEWORKS} for _ in range(options.rounds)]

            def medians(figure, rounds=rounds):
                return {name: statistics.median(one[name][figure] for one in rounds) for name in FRAMEWORKS}

            row(title, medians("wall" if title == START else "cpu"), lambda seconds: f"{seconds * 1000:,.0f} ms")
            if title == "200 steps":
                row("Store size after them", medians("stored"), lambda size: f"{size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
