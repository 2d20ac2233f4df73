"""A loopback endpoint that speaks OpenAI's chat-completions protocol from a script, and checks each history."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

import pytest


@dataclass
class Say:
    """One reply. A call is `(name, arguments)` or `(name, arguments, id)`, with arguments a dict or raw text.

    `deltas` replaces the streamed deltas; a number among them is a pause, and bytes are sent as they are. `end` is
    "done", "eof" (the body ends cleanly with no finish reason) or "drop" (the connection is cut).
    """

    text: str = ""
    calls: list = field(default_factory=list)
    finish: str | None = None
    fields: dict = field(default_factory=dict)
    deltas: list | None = None
    end: str = "done"
    usage: tuple | None = (10, 5)


@dataclass
class Fail:
    status: int
    message: str = "failed"
    headers: dict = field(default_factory=dict)
    body: object = None


def calls(*pairs):
    return Say(calls=list(pairs))


def history_problem(messages):
    """What OpenAI would refuse in a history, if anything."""
    owed, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            if not owed or message["tool_call_id"] != owed.pop(0):
                return "a tool message answers no call"
        elif owed:
            return "a call has no tool message"
        for call in message.get("tool_calls", ()):
            if not call["id"] or call["id"] in seen or not re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.A):
                return "a call has a bad id or name"
            json.loads(call["function"]["arguments"])
            seen.add(call["id"])
            owed.append(call["id"])
    return "a call has no tool message" if owed else None


class Endpoint(ThreadingHTTPServer):
    """`script` holds replies: text, `Say`, `Fail`, or a function of the request's body. `respond` overrides it."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, *script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.headers, self.respond = list(script), [], [], None
        self.paths, self.bodies = [], []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def say(self, *replies):
        self.script += replies
        return self

    def results(self, request=-1):
        """The texts of the tool messages in a request."""
        return [one["content"] for one in self.requests[request]["messages"] if one["role"] == "tool"]

    def tool_names(self, request=-1):
        return [one["function"]["name"] for one in self.requests[request].get("tools", ())]

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        server.bodies.append(raw := self.rfile.read(int(self.headers["Content-Length"])))
        body = json.loads(raw)
        server.requests.append(body)
        server.headers.append(self.headers)
        server.paths.append(self.path)
        if problem := self.problem(body):
            reply = Fail(400, problem)
        else:
            reply = server.respond or (server.script.pop(0) if server.script else Fail(400, "the script has ended"))
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Fail):
            return self.fail(reply)
        reply = Say(reply) if isinstance(reply, str) else reply
        wire = [wire_call(f"call_{len(server.requests)}_{i}", *call) for i, call in enumerate(reply.calls)]
        return self.answer(body, reply, wire)

    def problem(self, body):
        return history_problem(body["messages"])

    def fail(self, reply):
        self.send_json(reply.status, reply.body or {"error": {"message": reply.message}}, reply.headers)

    def answer(self, body, reply, wire):
        finish = reply.finish or ("tool_calls" if wire else "stop")
        usage = reply.usage and {"prompt_tokens": reply.usage[0], "completion_tokens": reply.usage[1]}
        if body.get("stream"):
            return self.stream(reply, wire, finish, usage)
        message = {"role": "assistant", "content": reply.text or None, "tool_calls": wire or None, **reply.fields}
        return self.send_json(
            200, {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}, end=reply.end
        )

    def send_json(self, status, value, headers=(), end="done"):
        data = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", "Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, str(text))
        self.end_headers()
        self.wfile.write(data if end == "done" else data[:-20])
        self.close_connection = end != "done"

    def stream(self, reply, wire, finish, usage):
        def events():
            for delta in reply.deltas if reply.deltas is not None else deltas(reply, wire):
                if isinstance(delta, dict):
                    yield event({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
                elif isinstance(delta, bytes):
                    yield delta
                else:
                    time.sleep(delta)

        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
        self.send_stream(events(), map(event, (last, {"choices": [], "usage": usage}, "[DONE]")), reply.end)

    def send_stream(self, pieces, ending, end, content_type="text/event-stream"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for data in chain(pieces, ending if end == "done" else ()):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        if end == "drop":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")


def event(value):
    return f"data: {value if isinstance(value, str) else json.dumps(value)}\n\n".encode()


def wire_call(default_id, name, arguments, id=..., extra=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": default_id if id is ... else id, "type": "function", "function": {"name": name, "arguments": text}}
    return {**call, "extra_content": extra} if extra else call


def deltas(reply, wire):
    yield {"role": "assistant", **reply.fields}
    for start in range(0, len(reply.text), 7):
        yield {"content": reply.text[start : start + 7]}
    for index, call in enumerate(wire):
        text = call["function"]["arguments"]
        yield {
            "tool_calls": [{**call, "index": index, "function": {"name": call["function"]["name"], "arguments": ""}}]
        }
        for piece in (text[: len(text) // 2], text[len(text) // 2 :]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


@pytest.fixture
def endpoint(monkeypatch):
    """An `Endpoint` that OPENAI_BASE_URL points at, so that `Agent("any-name")` talks to it."""
    with Endpoint() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test-key")
        yield server
