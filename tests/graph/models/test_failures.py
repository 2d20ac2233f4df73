import json
import re
import socket

import pytest

from support.desk import Desk, openai_model
from support.openai import Endpoint, Fail, Say, calls
from toolrig import Agent, ContextLengthError, ModelAuthError, ModelError, ModelNotFoundError, ModelUnavailableError


def test_retries_back_off_and_honour_retry_after(desk, waits):
    run = desk.run(Fail(500), Fail(503), Fail(429, headers={"Retry-After": "7"}), "Done.")
    assert run.answer == "Done."
    assert 0 < waits[0] < waits[1] < waits[2] == 7


@pytest.mark.parametrize(
    ("body", "least"),
    [
        ([{"error": {"message": "Quota exceeded: input token count", "details": [{"retryDelay": "21s"}]}}], 21),
        ({"error": {"code": "insufficient_quota", "message": "Allocated quota exceeded"}}, 0),
    ],
)
def test_a_429_is_a_rate_limit_whatever_it_says(desk, waits, body, least):
    assert desk.run(Fail(429, body=body), "Done.").answer == "Done."
    assert waits[0] >= least


def test_a_long_retry_after_is_left_to_the_program(desk):
    with pytest.raises(ModelUnavailableError) as raised:
        desk.run(Fail(429, headers={"Retry-After": "3600"}))
    assert raised.value.retry_after == 3600


def test_after_the_last_retry_the_thread_resumes_without_repeating_a_write(desk):
    with pytest.raises(ModelUnavailableError) as raised:
        desk.run(calls(("pay", {})), *[Fail(502)] * 4)
    assert desk.agent.get_run(raised.value.thread).reason == "model_error"
    desk.endpoint.say("Done.")
    assert (desk.agent.resume("t").answer, len(desk.ran)) == ("Done.", 1)
    assert desk.goes_on()


def test_a_silent_endpoint_times_out(endpoint, monkeypatch):
    monkeypatch.setenv("TOOLRIG_MODEL_TIMEOUT", "0.5")
    for kind in ("name", "ChatOpenAI"):
        assert Desk(openai_model(kind), endpoint).run(Say(deltas=[{"content": "Late"}, 5]), "Done.").answer == "Done."


def test_a_fallback_takes_over_and_is_not_sent_the_others_reasoning(endpoint, monkeypatch):
    with Endpoint(calls(("pay", {"amount": 2})), "Done.") as spare:
        monkeypatch.setenv("OLLAMA_BASE_URL", spare.url)
        desk = Desk("m", endpoint, fallbacks=["ollama:spare"], model_retries=1)
        first = Say(calls=[("pay", {}, "a", {"google": "private"})], fields={"reasoning_content": "private"})
        assert desk.run(first, Fail(503), Fail(503)).answer == "Done."
        assert "private" not in json.dumps(spare.requests)
        assert desk.goes_on()
        assert json.dumps(endpoint.requests[-1]).count("private") == 2


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (Fail(401, "Incorrect API key provided"), ModelAuthError, "(?i)check .*api_key.*401: Incorrect API key"),
        (Fail(400, body=[{"error": {"message": "Please pass a valid API key"}}]), ModelAuthError, "400: Please pass"),
        (Fail(402, "Insufficient Balance"), ModelAuthError, "no credit"),
        (Fail(404, 'model "m" not found, try pulling it first'), ModelNotFoundError, "try pulling"),
        (Fail(400, "Model Not Exist"), ModelNotFoundError, "model's name"),
        (Fail(400, "m does not\nsupport tools"), ModelError, "does not support tools"),
    ],
)
def test_a_refusal_is_one_typed_line_and_is_not_retried(desk, failure, kind, words):
    with pytest.raises(kind, match=words) as raised:
        desk.run(failure)
    assert type(raised.value) is kind and "\n" not in str(raised.value)
    assert desk.goes_on()


def test_an_error_that_echoes_the_key_hides_it(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "q8Zr3LmT0vXw5NbK7yHd")
    with pytest.raises(ModelAuthError) as raised:
        Desk("m", endpoint).run(Fail(401, f"Bad key {key}"))
    assert key not in str(raised.value)


@pytest.mark.parametrize("kind", ["name", "ChatOpenAI"])
def test_an_unreachable_endpoint_is_named(kind, endpoint, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://{address}/v1")
        with pytest.raises(ModelUnavailableError, match=f"m at {address} cannot be reached"):
            Agent(openai_model(kind)).run("Go")


def within(limit, message, status=400):
    return lambda body: Fail(status, message) if len(json.dumps(body["messages"])) > limit else "Done."


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens."),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        (400, "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]"),
        (400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."),
        (400, "the request exceeds the available context size, try increasing it"),
        (400, "Your request exceeded model token limit: 8192"),
        (413, "Request Entity Too Large"),
    ],
)
def test_a_full_context_swaps_old_results_for_handles_that_can_be_read(desk, status, message):
    steps = [calls(("report", {"topic": topic})) for topic in ("old", "mid", "new")]
    run = desk.run(*steps, *[within(9000, message, status)] * 2)
    assert run.answer == "Done." and run.calls[0].text.endswith("the end")
    old, _, new = desk.endpoint.results()
    assert new.endswith("the end") and "read_result" in desk.endpoint.tool_names()
    run = desk.run(calls(("read_result", {"handle": re.search('handle="(.*?)"', old)[1]})), "Read.")
    assert "old old the end" in run.calls[0].text
    assert desk.endpoint.results()[0] == old


def test_with_no_results_left_to_swap_old_turns_are_summarised(desk):
    for letter in "abc":
        desk.run("Noted.", prompt=letter * 2000)
    desk.endpoint.respond = within(4000, "context_length_exceeded")
    assert desk.run(prompt="Last").answer == "Done."
    summary, *rest = [one["content"] for one in desk.endpoint.requests[-1]["messages"][1:]]
    assert "Summary:\nDone." in summary and rest == ["Noted.", "Last"]


def test_a_message_that_can_never_fit_fails_and_the_thread_goes_on(desk):
    desk.endpoint.respond = within(4000, "context_length_exceeded")
    with pytest.raises(ContextLengthError):
        desk.run(prompt="x" * 5000)
    assert desk.run().answer == "Done."


def test_shortening_that_did_not_help_is_undone(desk):
    desk.run(calls(("report", {"topic": "old"})), "Done.")
    with pytest.raises(ContextLengthError):
        desk.run(*[Fail(400, "max_tokens is larger than the context window")] * 2)
    assert desk.goes_on()
    assert desk.endpoint.results()[0].endswith("the end")


@pytest.mark.parametrize("option", ["stream_options", "parallel_tool_calls"])
def test_an_option_that_the_endpoint_refuses_is_left_out_from_then_on(streamed, option):
    streamed.endpoint.respond = lambda body: Fail(400, f"Unsupported parameter: {option}") if option in body else "Hi."
    assert [streamed.run(parallel_tool_calls=False).answer for _ in "12"] == ["Hi.", "Hi."]
    assert len(streamed.endpoint.requests) == 3


def test_where_forcing_is_refused_only_the_named_tool_is_offered(desk):
    refusal = Fail(400, "Thinking mode does not support this tool_choice")
    desk.run(refusal, calls(("pay", {})), "Done.", tool_choice="pay")
    assert desk.endpoint.tool_names(1) == ["pay"] and "tool_choice" not in desk.endpoint.requests[1]
    assert "weather" in desk.endpoint.tool_names(2)
