import asyncio
import json
from pathlib import Path

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from support.desk import Desk, openai_model
from support.http import stub_network
from support.openai import Fail, Say, calls
from toolrig import Agent, ConfigError, ModelAuthError, ModelError
from toolrig.graph.models.presets import PRESETS
from toolrig.testing import ScriptedModel, call


@pytest.mark.parametrize("provider", [name for name, preset in PRESETS["providers"].items() if "url" in preset])
def test_a_preset_reads_its_own_address_and_key_from_dotenv(endpoint, monkeypatch, provider):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")
    prefix = provider.upper()
    Path(".env").write_text(
        f"TOOLRIG_MODEL={provider}:qwen3:8b\n{prefix}_BASE_URL={endpoint.url}/\n{prefix}_API_KEY=k1"
    )
    assert Desk(None, endpoint).run("Hi.").answer == "Hi."
    assert (endpoint.requests[0]["model"], endpoint.paths) == ("qwen3:8b", ["/v1/chat/completions"])
    assert endpoint.headers[0]["Authorization"] == "Bearer k1"
    assert endpoint.requests[0].get("parallel_tool_calls") is (True if provider == "dashscope" else None)


def test_the_environment_wins_over_dotenv_and_an_unknown_prefix_is_part_of_the_name(endpoint):
    Path(".env").write_text("OPENAI_API_KEY=other")
    Desk("qwen3:8b", endpoint).run("Hi.")
    assert (endpoint.requests[0]["model"], endpoint.headers[0]["Authorization"]) == ("qwen3:8b", "Bearer test-key")


def test_ollama_takes_a_bare_host_and_is_not_sent_openais_key(endpoint, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{endpoint.server_port}")
    Desk("ollama:qwen3", endpoint).run("Hi.")
    assert endpoint.paths == ["/v1/chat/completions"] and "Authorization" not in endpoint.headers[0]


@pytest.mark.parametrize("provider", ["openai", "deepseek", "dashscope", "gemini"])
def test_a_missing_key_is_named_before_anything_is_sent(monkeypatch, provider):
    looked_up = stub_network(monkeypatch, {})
    with pytest.raises(ModelAuthError, match=f"{provider.upper()}_API_KEY is not set"):
        Agent(f"{provider}:m").run("Hi")
    assert looked_up == []


def test_a_bad_model_address_or_key_is_a_clear_error(endpoint, monkeypatch):
    for model, words in [(None, "TOOLRIG_MODEL"), (" ", "A model is a name"), (object(), "A model is a name")]:
        with pytest.raises(ConfigError, match=words):
            Agent(model)
    monkeypatch.setenv("OPENAI_API_KEY", "你的密钥")
    with pytest.raises(ModelAuthError, match="OPENAI_API_KEY holds characters"):
        Agent("m").run("Hi")
    monkeypatch.setenv("OPENAI_BASE_URL", "localhost/v1")
    with pytest.raises(ConfigError, match="OPENAI_BASE_URL must start with http"):
        Agent("m")


def test_a_chat_openai_keeps_its_options_headers_and_bindings(endpoint):
    model = ChatOpenAI(
        model="m",
        api_key=lambda: "fresh",
        max_tokens=50,
        logit_bias={44: 8},
        extra_body={"enable_thinking": False},
        default_headers={"X-Team": "blue"},
        default_query={"region": "cn"},
    ).bind(temperature=0.25, extra_headers={"X-Run": "1"})
    Desk(model.with_retry(), endpoint).run(Say(calls=[("pay", {})], fields={"reasoning_content": "Hm."}), "Done.")
    body, headers = endpoint.requests[1], endpoint.headers[1]
    assert {"max_completion_tokens": 50, "enable_thinking": False, "temperature": 0.25}.items() <= body.items()
    assert [headers[name] for name in ("X-Team", "X-Run", "Authorization")] == ["blue", "1", "Bearer fresh"]
    assert (endpoint.paths[1], body["messages"][2]["reasoning_content"]) == ("/v1/chat/completions?region=cn", "Hm.")


@pytest.mark.parametrize("naming", [{"azure_deployment": "prod"}, {"model": "prod"}])
@pytest.mark.parametrize(
    ("login", "header", "value"),
    [({"api_key": "k"}, "api-key", "k"), ({"azure_ad_token_provider": lambda: "t"}, "Authorization", "Bearer t")],
)
def test_azure_is_called_at_its_deployment(endpoint, monkeypatch, naming, login, header, value):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")
    model = AzureChatOpenAI(azure_endpoint=endpoint.url.removesuffix("/v1"), api_version="v", **naming, **login)
    assert Desk(model, endpoint).run(calls(("pay", {})), "Done.").answer == "Done."
    assert endpoint.paths[1] == "/openai/deployments/prod/chat/completions?api-version=v"
    assert endpoint.headers[1][header] == value


def test_one_agent_serves_two_event_loops_and_sync_code(desk):
    desk.endpoint.say("1", "2", "3")
    answers = [asyncio.run(desk.agent.arun("Go")).answer for _ in "12"]
    assert [*answers, desk.agent.run("Go").answer] == ["1", "2", "3"]


class Custom(ChatOpenAI):
    def _get_request_payload(self, *args, **options):
        return {**super()._get_request_payload(*args, **options), "user": "custom"}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Custom(model="m"),
        lambda: Custom(model="m", disable_streaming=True),
        lambda: Custom(model="m").with_fallbacks([Custom(model="n")]),
    ],
)
def test_a_subclass_keeps_its_changes_and_a_cut_off_call_still_never_runs(endpoint, make):
    desk = Desk(make(), endpoint)
    desk.run(calls(("pay", '{"amount": 50'), ("pay", '{"amount": 2,}')), "Done.")
    assert (desk.ran, endpoint.requests[1]["user"]) == ([{"amount": 2}], "custom")
    assert desk.goes_on()


@pytest.mark.parametrize(
    "make",
    [
        lambda replies: GenericFakeChatModel(messages=iter(replies)),
        lambda replies: FakeMessagesListChatModel(responses=replies),
        ScriptedModel,
    ],
)
def test_fake_models_drive_the_loop(make):
    cut = {"name": "pay", "args": '{"amount": 50', "id": "b", "error": None}
    reply = AIMessage("", id="same", tool_calls=[call("pay", amount=2)], invalid_tool_calls=[cut])
    desk = Desk(make([reply, reply, AIMessage("Done.")]))
    run = desk.agent.run("Go")
    assert (run.answer, [one.ok for one in run.calls]) == ("Done.", [True, False] * 2)
    assert Desk(FakeListChatModel(responses=["Hi."])).agent.run("Go").answer == "Hi."


def test_a_scripted_model_plays_errors_and_functions_and_says_when_it_has_run_out():
    model = ScriptedModel([ConnectionError(), call("weather", city="Oslo"), lambda messages: messages[-1].text])
    agent = Desk(model).agent
    assert agent.run("Go").answer == "Sunny in Oslo"
    assert model.requests[0]["tools"][0]["function"]["name"] == "weather"
    with pytest.raises(ModelError, match="the script has 3 replies"):
        agent.run("Go")


INPUT = {"messages": [("user", "Go")]}


def test_the_graph_streams_each_token_and_call_once(desk):
    desk.endpoint.say('<tool_call>{"name": "pay", "arguments": {"amount": 2}}</tool_call>', "All of it is paid.")
    messages = [message for message, _ in desk.agent.graph.stream(INPUT, stream_mode="messages")]
    assert [one.text for one in messages if not isinstance(one, AIMessageChunk)] == ["Paid 2"]
    assert "".join(one.text for one in messages if one.type != "tool") == "All of it is paid."
    first, *rest = (one for one in messages if getattr(one, "tool_call_chunks", ()))
    assert [(one["name"], one["args"]) for one in (first + rest).tool_calls] == [("pay", {"amount": 2})]


async def test_the_graph_reports_model_and_tool_events(desk):
    desk.endpoint.say(calls(("pay", '{"amount": 50'), ("pay", {})), "Done.")
    events = [one async for one in desk.agent.graph.astream_events(INPUT) if "chain" not in one["event"]]
    turn = ["on_chat_model_start", "on_chat_model_end"]
    kinds = [one["event"] for one in events if "stream" not in one["event"]]
    assert kinds == [*turn, "on_tool_start", "on_tool_end", *turn]
    assert "".join(one["data"]["chunk"].text for one in events if "stream" in one["event"]) == "Done."


class Log(BaseCallbackHandler):
    def __init__(self):
        self.lines = []

    def on_llm_end(self, response, **_):
        self.lines.append(response.generations[0][0].message.usage_metadata["total_tokens"])

    def on_llm_error(self, error, **_):
        self.lines.append(type(error).__name__)


def test_callbacks_hear_of_each_attempt_wherever_they_were_given(endpoint):
    logs = Log(), Log(), Log()
    model = openai_model("ChatOpenAI", callbacks=[logs[0]]).with_config(callbacks=[logs[1]])
    Desk(model, endpoint).run(Fail(500), "Done.", config={"callbacks": [logs[2]]})
    assert [log.lines for log in logs] == [["ModelUnavailableError", 15]] * 3


def test_a_known_price_gives_the_cost(endpoint):
    assert Desk("gpt-4o", endpoint).run(Say("Hi.", usage=(1_000_000, 100_000))).usage.cost == 3.5


def has_image(body):
    return "data:image/png;base64," in json.dumps(body)


@pytest.mark.parametrize(("name", "sees"), [("gpt-4o", True), ("Qwen/Qwen2.5-VL-7B", True), ("qwen3:8b", False)])
def test_only_a_model_known_to_take_images_is_sent_one(endpoint, name, sees):
    run = Desk(name, endpoint).run(calls(("photo", {}), ("pay", {})), "Done.")
    assert has_image(endpoint.requests[1]) is sees
    assert str(run.calls[0].images[0]) in endpoint.results()[0]


def test_a_refused_image_does_not_block_the_thread(endpoint):
    desk = Desk("gpt-4o", endpoint)

    def picky(body):
        return Fail(400, "You uploaded an unsupported image.") if has_image(body) else "Done."

    assert desk.run(calls(("photo", {})), picky, picky).answer == "Done."
    endpoint.respond = picky
    with pytest.raises(ModelError, match="unsupported image"):
        desk.run(prompt=["What is this?", {"type": "image", "base64": "AAAA", "mime_type": "image/png"}])
    assert desk.run().answer == "Done."
