"""A scripted OpenAI-compatible endpoint on loopback. Prints its URL.

The user's message is the script, as `SCRIPT steps=5 width=1 END`:

    steps    replies with calls before the answer       width    calls in each of them
    tools    the tools' names, used in turn             deltas   pieces in which the answer streams
    bytes    the length of each call's `key`            latency  milliseconds before each reply
    pace     milliseconds to generate each call         plan     send the calls as one plan, the last needing the rest
    delegate each call goes to the sub-agent `helper`, whose task is a script of this many steps
"""

import asyncio
import contextlib
import json
import re
import subprocess
import sys

from aiohttp import web

DEFAULTS = {"steps": 0, "width": 1, "deltas": 1, "bytes": 0, "latency": 0, "pace": 0, "plan": 0, "delegate": 0}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def script(**fields):
    return f"SCRIPT {' '.join(f'{name}={value}' for name, value in fields.items())} END"


@contextlib.contextmanager
def serving():
    """Run the server in a process of its own, and give its URL."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def next_calls(raw):
    start = raw.rindex(b"SCRIPT " if b"SCRIPT " in raw else b"TASK ")
    given = dict(pair.split("=") for pair in raw[start : raw.index(b" END", start)].decode().split()[1:])
    names = given.pop("tools", ",".join(f"lookup_{n}" for n in range(15))).split(",")
    plan = {**DEFAULTS, **{name: int(value) for name, value in given.items()}}
    step, turn = raw.count(b'"assistant"', start), raw.count(b'"assistant"')
    count = plan["width"] if step < plan["steps"] else 0
    calls = [(names[(step + n) % len(names)], {"key": f"{turn}-{n}".ljust(plan["bytes"], "x")}) for n in range(count)]
    if plan["delegate"]:
        calls = [("helper", {"task": f"TASK steps={plan['delegate']} END {n}"}) for n in range(count)]
    if calls and plan["plan"]:
        steps = [{"id": f"s{n}", "tool": name, "args": args} for n, (name, args) in enumerate(calls)]
        steps[-1]["args"] = {"key": " ".join(f"${{s{n}}}" for n in range(count - 1))}
        calls = [("run_plan", {"steps": steps})]
    return plan, [
        {"id": f"call_{turn}_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for n, (name, args) in enumerate(calls)
    ]


async def complete(request):
    raw = await request.read()
    plan, calls = next_calls(raw)
    head = {"id": f"chatcmpl-{len(raw)}", "created": 1, "model": "bench"}
    finish = "tool_calls" if calls else "stop"
    await asyncio.sleep(plan["latency"] / 1000)
    if not re.search(rb'"stream": ?true', raw):
        await asyncio.sleep(plan["pace"] * len(calls) / 1000)
        message = {"role": "assistant", **({"tool_calls": calls} if calls else {"content": "done " * plan["deltas"]})}
        choice = {"index": 0, "message": {"content": None, **message}, "finish_reason": finish}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": USAGE})

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)

    async def send(delta, finish=None, **rest):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        event = {**head, "object": "chat.completion.chunk", "choices": choices, **rest}
        await response.write(f"data: {json.dumps(event)}\n\n".encode())

    await send({"role": "assistant"})
    for index, call in enumerate(calls):
        if plan["pace"]:
            await asyncio.sleep(plan["pace"] / 1000)
        name, text = call["function"]["name"], call["function"]["arguments"]
        await send({"tool_calls": [{**call, "index": index, "function": {"name": name, "arguments": ""}}]})
        for start in range(0, len(text), 200):
            await send({"tool_calls": [{"index": index, "function": {"arguments": text[start : start + 200]}}]})
    for _ in range(0 if calls else plan["deltas"]):
        await send({"content": "done "})
    await send({}, finish)
    await send(None, usage=USAGE)
    await response.write(b"data: [DONE]\n\n")
    return response


async def main():
    app = web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
