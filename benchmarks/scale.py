"""Toolrig alone, on large inputs and through each interface. Each row pairs a size with a larger one.

python benchmarks/scale.py [--only TEXT]
"""

import argparse
import contextlib
import gc
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from frameworks import LIMIT, lookups, stored_bytes
from model_server import script, serving

from toolrig import Agent, Registry, toolkits

TOOLS_FILE = f"""import sys
sys.path.insert(0, {str(Path(__file__).absolute().parent)!r})
from frameworks import lookups
from toolrig import tool
tools = [tool(one, read_only=True) for one in lookups()]
"""
GRAPH_FILE = f"""{TOOLS_FILE}
from toolrig import Agent, server_graph
graph = server_graph(Agent("bench", tools, max_steps={LIMIT}))
"""


def agent():
    return Agent("bench", lookups(), policies={"*": {"read_only": True}}, max_steps=LIMIT)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    function(*args, **kwargs)
    return f"{(time.perf_counter() - start) * 1000:,.0f} ms"


def answer(one, prompt, **options):
    run = one.run(prompt, **options)
    assert run.status == "done"
    assert all(call.ok for call in run.calls)


def cli(*words):
    subprocess.run([sys.executable, "-m", "toolrig", *words], check=True, capture_output=True, stdin=subprocess.DEVNULL)


def large_argument():
    one = agent()
    answer(one, script(steps=1))
    for size in (100_000, 1_000_000):
        yield f"A streamed argument of {size:,} bytes", timed(answer, one, script(steps=1, bytes=size))


def long_thread():
    for steps in (200, 2000):
        before = stored_bytes()
        yield f"A thread of {steps:,} steps", timed(answer, agent(), script(steps=steps), thread=str(steps))
        yield "… its size in the store", f"{(stored_bytes() - before) / 1e6:.1f} MB"
        yield "… `get_run` in a new agent", timed(agent().get_run, str(steps))
        yield "… one more message", timed(answer, agent(), script(), thread=str(steps))


def long_chat():
    """Each turn has one call. A figure is the median of that turn and the four before it."""
    one, times = agent(), []
    for turn in range(1, 301):
        start = time.perf_counter()
        answer(one, script(steps=1), thread="chat")
        times.append(time.perf_counter() - start)
        if turn in (10, 100, 300):
            yield f"A chat's {turn}th turn", f"{statistics.median(times[-5:]) * 1000:,.1f} ms"
    yield "… the next, in a new agent", timed(answer, agent(), script(steps=1), thread="chat")


def many_threads():
    one, done = agent(), 0
    for count in (1000, 5000, 10_000):
        for _ in range(count - done):
            answer(one, script(steps=1))
        done = count
        gc.collect()
        yield (
            f"Peak memory after {count:,} runs",
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB",
        )
    yield "`agent.threads()` on 10,000 threads", timed(one.threads)
    yield "`agent.stats()` on them", timed(one.stats)
    for command in ("--help", "threads", "stats"):
        yield f"`toolrig {command}`, whole process", timed(cli, command)


def command_line():
    Path("lookups.py").write_text(TOOLS_FILE)
    for steps in (5, 200):
        words = "run", script(steps=steps), "--model", "bench", "--tools", "lookups.py", "--no-builtins"
        yield f"`toolrig run`, {steps} steps, whole process", timed(cli, *words, "--max-steps", "999")


def studio():
    from langgraph_sdk import get_sync_client

    Path("graph.py").write_text(GRAPH_FILE)
    Path("langgraph.json").write_text('{"dependencies": ["."], "graphs": {"agent": "./graph.py:graph"}}')
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        shutil.which("langgraph"),
        "dev",
        "--no-browser",
        "--no-reload",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
    with subprocess.Popen(
        command, env={**os.environ, **quiet}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            client = get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)

            def run(steps):
                messages = {"messages": [{"role": "user", "content": script(steps=steps)}]}
                state = client.runs.wait(client.threads.create()["thread_id"], "agent", input=messages)
                assert state["messages"][-1]["content"].startswith("done")

            for _ in range(120):
                with contextlib.suppress(Exception):
                    run(1)
                    break
                time.sleep(0.5)
            for steps in (5, 200):
                yield f"`langgraph dev`, {steps} steps", timed(run, steps)
        finally:
            server.terminate()


def built_in_tools():
    registry = Registry([*toolkits.calculator(), *toolkits.files("."), *toolkits.data("."), *toolkits.code()])

    def call(name, /, **args):
        result = registry.call(name, args, approved=True)
        assert result.ok, result.text

    for rows in (100, 10_000, 100_000):  # the first size only loads the libraries
        text = "".join(f"2026-01-{n % 28 + 1:02},区域{n % 9},{n}.50\n" for n in range(rows))
        name, sql = f"{rows}/sales.csv", f"FROM '{rows}/sales.csv'"
        calls = {
            "write_file": {"path": name, "content": f"date,region,amount\n{text}"},
            "edit_file": {"path": name, "old": "date,region", "new": "day,region"},
            "read_file": {"path": name},
            "search_files": {"query": "区域3", "path": str(rows)},
            "describe_data": {"path": name},
            "query_data": {"sql": f"SELECT region, sum(amount) {sql} GROUP BY 1"},
            "plot_chart": {"sql": f"SELECT day, sum(amount) {sql} GROUP BY 1"},
            "export_table": {"sql": f"SELECT * {sql}", "filename": "all.csv"},
            "write_report": {"title": "Report", "markdown": text[: len(text) // 10].replace("\n", "\n\n")},
            "run_python": {"code": f"sum(n * n for n in range({rows * 10}))"},
            "calculate": {"expression": "+".join(["1.5"] * (rows // 500 + 1))},
        }
        Path(str(rows)).mkdir()
        for tool, args in calls.items():
            figure = timed(call, tool, **args)
            if rows > 100:
                yield f"`{tool}`, size {rows:,}", figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the groups whose name holds this text")
    only = parser.parse_args().only
    print("| Work | Wall time, or size |\n|---|---|")
    with serving() as url:
        os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="bench")
        for group in (many_threads, large_argument, long_thread, long_chat, command_line, studio, built_in_tools):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                for title, figure in group() if only in group.__name__ else ():
                    print(f"| {title} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
