import asyncio
import json
from itertools import pairwise

import pytest

from support.desk import PNG, Desk
from support.openai import Fail, Say, calls
from support.providers import SIGNATURE, Anthropic, Bedrock, Gemini, Responses, frame, serve, typed
from toolrig import ModelAuthError, ModelNotFoundError

PROVIDERS = [Anthropic, Gemini, Bedrock, Responses]


def only(*providers):
    return pytest.mark.parametrize("provider", providers)


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture
def server(provider, monkeypatch):
    with serve(provider) as server:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "testing")
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.root)
        yield server


@pytest.fixture
def desk(provider, server):
    return Desk(provider.model(server), server)


def test_parallel_calls_pair_with_their_results(desk, server):
    run = desk.run(
        Say("Looking.", [("weather", {"city": "北京"}), ("weather", {"city": "Oslo"}), ("pay", {})]), "Done."
    )
    assert (run.answer, run.usage.total_tokens, len(desk.ran)) == ("Done.", 30, 3)
    assert server.sent("call") == [{"city": "北京"}, {"city": "Oslo"}, {}]
    assert "Oslo" in server.sent("result")[1]
    assert desk.goes_on()


def test_an_edited_call_is_what_the_model_sees_and_keeps_its_signature(desk, server, provider):
    run = desk.run(calls(("refund", {"amount": 50})), "Done.")
    assert desk.agent.resume("t", [run.pending[0].edit(amount=5)]).answer == "Done."
    assert (desk.ran, server.sent("call")) == ([-5], [{"amount": 5}])
    assert (SIGNATURE in json.dumps(server.requests[-1])) == (provider is not Bedrock)
    assert desk.goes_on()


@pytest.mark.parametrize(("sent", "finish"), [('{"amount": 50', "length"), ('{"amount": 50', None), ("", "length")])
def test_a_cut_off_call_never_runs(desk, sent, finish):
    assert desk.run(Say(calls=[("pay", sent)], finish=finish), "Sorry.").answer == "Sorry."
    assert desk.ran == []
    assert desk.goes_on()


def test_an_unknown_tool_and_reused_ids_leave_a_valid_history(desk, server):
    desk.run(calls(("no.such", {}, "a"), ("pay", {}, "a")), calls(("pay", {"amount": 2}, "a")), "Done.")
    assert (len(desk.ran), len(server.sent("result"))) == (2, 3)
    assert desk.goes_on()


def test_a_cut_off_answer_stops_the_run(desk):
    assert desk.run(Say("The total is 1", finish="length")).reason == "length"
    assert desk.goes_on()


@pytest.mark.parametrize("end", ["eof", "drop"])
def test_a_broken_stream_is_asked_for_again(desk, end):
    run = desk.run(Say(calls=[("pay", {})], end=end), Say("Half", end=end), Say(end=end), "Whole.")
    assert (run.answer, desk.ran) == ("Whole.", [])
    assert desk.goes_on()


@pytest.mark.parametrize(
    ("provider", "failure"),
    [
        (Anthropic, typed("error", error={"type": "overloaded_error", "message": "Overloaded"})),
        (Bedrock, frame("modelStreamErrorException", message="Try again")),
        (Bedrock, frame("throttlingException", message="Slow down")),
        (Responses, typed("error", code="server_error", message="Failed")),
    ],
    ids=["anthropic", "bedrock", "bedrock throttled", "responses"],
)
def test_an_error_inside_a_stream_is_retried(desk, failure):
    assert desk.run(Say("Half", deltas=[failure], end="eof"), "Whole.").answer == "Whole."


def test_a_429_is_retried_after_the_time_that_it_names(desk, waits):
    assert desk.run(Fail(429, "Slow down", {"Retry-After": "9"}), "Done.").answer == "Done."
    assert waits == [9]


def test_a_full_context_is_shortened(desk, server, provider):
    assert desk.run(calls(("report", {"topic": "old"})), Fail(400, provider.too_long), "Done.").answer == "Done."
    assert "read_result" in server.sent("result")[0]
    assert desk.goes_on()


@pytest.mark.parametrize(("status", "kind"), [(403, ModelAuthError), (404, ModelNotFoundError)])
def test_a_refusal_is_typed(desk, status, kind):
    with pytest.raises(kind, match="No way"):
        desk.run(Fail(status, "No way"))


def test_one_model_serves_two_event_loops(desk, server):
    server.say("One.", "Two.")
    assert [asyncio.run(desk.agent.arun("Go")).answer for _ in "12"] == ["One.", "Two."]


def test_an_attached_image_and_pdf_reach_the_model(desk, server):
    assert desk.run("Seen.", attachments=[PNG, ("fees_2026 (1).pdf", b"%PDF-1.4")]).answer == "Seen."
    assert "iVBORw0KGgo" in json.dumps(server.requests[0]) and "JVBER" in json.dumps(server.requests[0])


def test_each_request_begins_with_the_one_before_it(provider, server):
    steps = calls(("report", {"topic": "long " * 10})), calls(("pay", {"amount": 5}))
    Desk(provider.model(server), server, store="runs.db").run(*steps, "Done.")
    Desk(provider.model(server), server, store="runs.db").run("Again.")
    assert len(server.requests) == 4
    for earlier, later in pairwise(server.requests):
        (field,) = {"messages", "contents", "input"} & earlier.keys()
        assert json.dumps({**later, field: later[field][: len(earlier[field])]}) == json.dumps(earlier)


def test_a_tools_image_reaches_the_model(desk, server):
    desk.run(calls(("photo", {})), "A dot.")
    assert "iVBORw0KGgo" in json.dumps(server.requests[-1])


@pytest.mark.parametrize(
    ("provider", "forced"),
    [
        (Anthropic, '"tool_choice": {"type": "tool", "name": "pay", "disable_parallel_tool_use": true}'),
        (Gemini, '"allowedFunctionNames": ["pay"]'),
        (Bedrock, '"toolChoice": {"tool": {"name": "pay"}}'),
        (Responses, '"tool_choice": {"type": "function", "name": "pay"}'),
    ],
)
@pytest.mark.filterwarnings("ignore:Tool messages were passed without toolConfig")
def test_tool_choice_is_put_in_the_providers_words(desk, server, forced):
    desk.run(calls(("pay", {})), "Done.", tool_choice="pay", parallel_tool_calls=False)
    assert [forced in json.dumps(request) for request in server.requests] == [True, False]
    assert desk.run("No tools.", tool_choice="none").answer == "No tools."


@only(Anthropic, Responses)
def test_what_was_bound_to_a_model_is_sent_and_the_sdk_does_not_retry_too(provider, server, waits):
    model = provider.model(server).bind(extra_headers={"X-Team": "blue"}).with_config(tags=["a"])
    assert Desk(model, server).run(Fail(500), calls(("pay", {})), "Done.").answer == "Done."
    assert [headers["X-Team"] for headers in server.headers] == ["blue"] * 3 and len(waits) == 1


@only(Anthropic)
def test_anthropic_is_asked_to_cache_the_tool_list(desk, server):
    desk.run(calls(("pay", {})), "Done.")
    desk.run("No tools.", tool_choice="none")
    *others, last = tools = server.requests[0]["tools"]
    assert last["cache_control"] == {"type": "ephemeral"} and not any("cache_control" in one for one in others)
    assert [request["tools"] for request in server.requests] == [tools] * 3
    assert server.requests[-1]["tool_choice"] == {"type": "none"}


@pytest.mark.parametrize("first", PROVIDERS)
def test_a_thread_moves_between_providers_without_their_private_blocks(provider, server, first):
    with serve(first) as other:
        desk = Desk(first.model(other), other, fallbacks=[provider.model(server)], model_retries=0)
        server.say("Done.")
        assert desk.run(Say("Paying.", [("pay", {"amount": 3})]), Fail(429)).answer == "Done."
    assert server.sent("call") == [{"amount": 3}]
    assert first is provider or SIGNATURE not in json.dumps(server.requests)


@pytest.mark.parametrize(
    ("provider", "name"),
    [(Anthropic, "anthropic:claude-sonnet-4-5"), (Bedrock, f"bedrock:{Bedrock.name}"), (Responses, "gpt-6-sol")],
)
def test_a_name_selects_the_providers_own_api(server, name, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.root)
    for key in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(key, "k")
    assert Desk(name, server).run(Fail(429), calls(("pay", {})), "Done.").answer == "Done."


@only(Anthropic)
def test_a_missing_anthropic_key_is_an_auth_error(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.root)
    with pytest.raises(ModelAuthError):
        Desk("anthropic:claude-sonnet-4-5", server).run()


@only(Responses)
@pytest.mark.parametrize("options", [{"reasoning": {"effort": "low"}}, {"model": "gpt-6-sol"}])
def test_a_chat_openai_that_implies_the_responses_api_uses_it(server, options):
    Desk(Responses.model(server, use_responses_api=None, **options), server).run("Done.")
    assert server.paths == ["/v1/responses"]
