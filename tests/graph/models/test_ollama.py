import json

import pytest

from support.desk import Desk, openai_model
from support.openai import Endpoint, Fail, Handler, Say, calls
from toolrig import ContextLengthError, ModelNotFoundError


class Ollama(Handler):
    """`default` is the server's own context size, and `most` the largest that fits in memory."""

    def do_GET(self):
        loaded = [{"name": "m:latest", "context_length": self.server.loaded}] if self.server.loaded else []
        self.send_json(200, {"version": "0.24.0"} if self.path == "/api/version" else {"models": loaded})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        size = body.get("options", {}).get("num_ctx", server.default)
        if body["model"] != "m":
            return self.send_json(404, {"error": f"model '{body['model']}' not found"})
        if self.path == "/api/show":
            facts = {"general.architecture": "llama", "llama.context_length": server.trained}
            return self.send_json(200, {"model_info": facts, "parameters": server.parameters})
        if size > server.most:
            return self.send_json(500, {"error": "model requires more system memory (9 GiB) than is available"})
        server.loaded = size
        if "messages" not in body:
            return self.send_json(200, {"done": True, "done_reason": "load"})
        server.requests.append(body)
        reply = server.script.pop(0)
        if isinstance(reply, Fail):
            return self.send_json(reply.status, {"error": reply.message})
        reply = Say(reply) if isinstance(reply, str) else reply
        parts = [{"thinking": "Hm."}, {"content": reply.text}]
        parts += [{"tool_calls": [{"function": {"name": name, "arguments": args}}]} for name, args in reply.calls]
        lines = [f"{json.dumps({'message': part, 'done': False})}\n".encode() for part in parts]
        last = {"done": True, "done_reason": reply.finish or "stop", "prompt_eval_count": 10, "eval_count": 5}
        return self.send_stream(lines, [json.dumps(last).encode()], reply.end, "application/x-ndjson")


@pytest.fixture
def server(monkeypatch):
    with Endpoint() as server:
        server.RequestHandlerClass = Ollama
        vars(server).update(default=4096, loaded=0, trained=131_072, most=131_072, parameters="")
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
        yield server


def test_calls_results_thinking_and_settings_take_ollamas_form(server):
    desk = Desk("ollama:m", server, model_settings={"temperature": 0, "max_tokens": 9, "thinking": False})
    both = calls(("weather", {"city": "北京"}), ("weather", {"city": "Oslo"}))
    run = desk.run(Say("Half", end="eof"), both, "Done.", tool_choice="weather")
    assert (run.answer, run.usage.total_tokens, sorted(desk.ran)) == ("Done.", 30, ["Oslo", "北京"])
    assert server.tool_names(1) == ["weather"]
    body = server.requests[-1]
    assert (body["think"], body["truncate"]) == (False, False)
    assert body["options"] == {"temperature": 0, "num_predict": 9, "num_ctx": 32_768}
    reply, result, _ = body["messages"][2:]
    assert (reply["thinking"], reply["tool_calls"][0]["function"]["arguments"]) == ("Hm.", {"city": "北京"})
    assert (result["tool_name"], result["content"]) == ("weather", "Sunny in 北京")


@pytest.mark.parametrize(
    ("state", "settings", "size"),
    [
        ({"default": 65_536}, {}, 65_536),
        ({"trained": 8192}, {}, 8192),
        ({"most": 10_000}, {}, 8192),
        ({"parameters": "top_k 3\nnum_ctx    6000"}, {}, 6000),
        ({}, {"num_ctx": 5000}, 5000),
    ],
)
def test_the_context_is_large_unless_something_says_otherwise(server, state, settings, size):
    vars(server).update(state)
    Desk("ollama:m", server, model_settings=settings).run("Hi.")
    assert server.loaded == size


def test_a_full_context_is_shortened_here_and_not_cut_by_ollama(server):
    full = Fail(400, "the input length exceeds the context length")
    assert Desk("ollama:m", server).run(calls(("report", {"topic": "a"})), full, "Done.").answer == "Done."
    assert "read_result" in server.results()[0]


def test_the_context_is_kept_to_before_ollama_has_to_refuse(server):
    desk = Desk("ollama:m", server, model_settings={"num_ctx": 2000})
    assert desk.run(calls(("report", {"topic": "a long one"})), "Done.").answer == "Done."
    assert len(server.requests) == 2 and "Only the first" in server.results()[0]


@pytest.mark.parametrize("way", ["name", "ChatOpenAI"])
def test_through_its_openai_api_the_servers_own_context_is_kept_to(server, monkeypatch, way):
    monkeypatch.setattr("toolrig.graph.models.loading._OLLAMA_PORT", server.server_port)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    with pytest.raises(ContextLengthError, match="has 4,096"):
        Desk(openai_model(way), server).run(prompt="word " * 5000)
    assert server.requests == []


def test_a_model_that_is_not_pulled_is_named(server):
    with pytest.raises(ModelNotFoundError, match="model 'other' not found"):
        Desk("ollama:other", server).run()
