"""What one provider refuses and another takes."""

import json
import re

import pytest
from langchain_openai import ChatOpenAI

from support.desk import Desk, openai_model
from support.openai import Fail, Handler, Say, calls, event
from support.providers import Anthropic, Bedrock, Gemini, Responses, serve, typed
from toolrig import (
    Agent,
    ContextLengthError,
    ModelAuthError,
    ModelError,
    ModelUnavailableError,
    tool,
    tool_from_schema,
)
from toolrig.graph.models.errors import ContentFilterError, from_status

QUOTA = "You exceeded your current quota, please check your plan and billing details."


def error(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, error("Prompt exceeds max length", code="1261"), ContextLengthError),
        (400, error("Prompt 超长"), ContextLengthError),
        (400, error("Total tokens of image and text exceed max message tokens."), ContextLengthError),
        (400, {"message": "length of prompt_tokens (9) must be less than max_seq_len (8)."}, ContextLengthError),
        (
            400,
            {"message": "Input length (9 tokens) exceeds the maximum allowed length (8 tokens)."},
            ContextLengthError,
        ),
        (
            400,
            {"error": "This model's maximum prompt length is 8 but the request contains 9 tokens."},
            ContextLengthError,
        ),
        (400, {"error": "the input length exceeds the context length"}, ContextLengthError),
        (500, error("no user query found in messages"), ContextLengthError),
        (429, error("Request too large for m on tokens per min (TPM): Limit 8, Requested 9."), ContextLengthError),
        (429, error("Rate limit reached for m on tokens per min (TPM): Limit 8, Used 7."), ModelUnavailableError),
        (429, error(QUOTA, code="insufficient_quota"), ModelAuthError),
        (429, error(f"{QUOTA} See error-code#token-limit", code="insufficient_quota"), ModelUnavailableError),
        (429, [error(QUOTA, status="RESOURCE_EXHAUSTED")], ModelUnavailableError),
        (429, error("Suspended", type="exceeded_current_quota_error"), ModelAuthError),
        (429, error("余额不足或无可用资源包,请充值。"), ModelAuthError),
        (400, error("Your credit balance is too low to access the Anthropic API."), ModelAuthError),
        (400, error("Content Exists Risk"), ContentFilterError),
        (
            400,
            error("Input data may contain inappropriate content.", code="data_inspection_failed"),
            ContentFilterError,
        ),
        (400, error("The request was rejected because it was considered high risk"), ContentFilterError),
        (400, error("系统检测到输入或生成内容可能包含不安全或敏感内容"), ContentFilterError),
        (429, error("messages.1.content.0: Invalid `signature` in `thinking` block"), ModelError),
    ],
)
def test_an_error_is_known_by_what_it_says(status, body, kind):
    assert type(from_status("m", status, json.dumps(body))) is kind


def test_openrouters_inner_message_is_shown_and_acted_on(desk):
    def wrapped(message):
        return Fail(400, body=error("Provider returned error", metadata={"raw": json.dumps(error(message))}))

    with pytest.raises(ModelError, match="Provider returned error: temperature is too high"):
        desk.run(wrapped("temperature is too high"))
    assert desk.run(wrapped("tool_choice is not supported"), "Done.", tool_choice="required").answer == "Done."


@pytest.mark.parametrize(
    "reply",
    [
        Say("The first half", finish="content_filter: PROHIBITED_CONTENT"),
        Say(
            deltas=[{"content": "The first"}, event(error("Output data may contain inappropriate content."))], end="eof"
        ),
    ],
)
def test_a_filtered_reply_is_no_answer(streamed, reply):
    run = streamed.run(reply)
    assert (run.status, run.reason) == ("stopped", "content_filter")
    assert streamed.goes_on()


@pytest.mark.parametrize("name", ["mistral-large-latest", "some-deployment"])
def test_mistral_gets_ids_of_its_own_shape_and_a_reply_after_each_result(endpoint, name):
    def mistral(body):
        for one in body["messages"]:
            if not re.fullmatch("[A-Za-z0-9]{9}", id := one.get("tool_call_id", "a" * 9)):
                return Fail(400, f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.")
        if "tool user" in " ".join(one["role"] for one in body["messages"]):
            return Fail(400, "Unexpected role 'user' after role 'tool'")
        return "Done." if len(body["messages"]) > 2 else calls(("pay", {}, ""), ("photo", {}, "aB3dE6gH9"))

    endpoint.respond = mistral
    assert Desk(f"{name}-vision", endpoint).run().answer == "Done."
    assert endpoint.requests[-1]["messages"][4]["tool_call_id"] == "aB3dE6gH9"
    assert len(endpoint.requests) == (3 if "mistral" in name else 4)


def test_alternatives_at_the_top_of_a_schema_are_sent_as_words_and_still_hold(endpoint):
    text = {"type": "string"}
    schema = {
        "type": "object",
        "$defs": {"link": {"properties": {"name": text, "url": text}, "required": ["name", "url"]}},
        "anyOf": [
            {"properties": {"name": text, "content": text}, "required": ["name", "content"]},
            {"$ref": "#/$defs/link"},
        ],
    }
    attach = tool_from_schema({"name": "attach", "description": "Attach.", "parameters": schema}, dict, read_only=True)
    endpoint.say(calls(("attach", {"name": "a"}), ("attach", {"name": "a", "url": "b"})), "Done.")
    assert [call.ok for call in Agent("m", [attach]).run("Go").calls] == [False, True]
    sent = endpoint.requests[0]["tools"][0]["function"]
    assert "anyOf" not in sent["parameters"]
    assert sent["parameters"]["properties"] == {"name": text, "content": text, "url": text}
    assert (sent["parameters"]["required"], sent["description"]) == (["name"], "Attach.\nGive content; or url.")


def test_a_large_bound_is_not_sent_and_still_holds(endpoint):
    bounded = {"text": {"type": "string", "maxLength": 5000}, "title": {"type": "string", "maxLength": 400}}
    note = tool_from_schema({"name": "note", "parameters": {"properties": bounded}}, dict, read_only=True)
    endpoint.say(calls(("note", {"text": "x" * 6000})), "Done.")
    run = Agent("m", [note]).run("Go")
    assert run.calls[0].error.kind == "argument"
    assert re.findall(r'"max(?:Length|Items)": (\d+)', json.dumps(endpoint.requests[0])) == ["400"]


class Proxy(Responses):
    """Has both of OpenAI's APIs."""

    def problem(self, body):
        return None

    def answer(self, body, reply, wire):
        return (Responses if "input" in body else Handler).answer(self, body, reply, wire)


@pytest.mark.parametrize("way", ["name", "ChatOpenAI"])
@pytest.mark.parametrize(
    ("name", "refusals", "paths"),
    [
        ("gpt-5.6-terra", [], "responses responses"),
        ("prod", [Fail(400, "To use function tools, use /v1/responses.")], "completions responses responses"),
        ("gpt-5.6-terra", [Fail(404, "No such route")], "responses completions completions"),
    ],
)
def test_a_proxy_is_asked_through_the_api_that_takes_tools(monkeypatch, way, name, refusals, paths):
    with serve(Proxy) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        desk = Desk(name if way == "name" else ChatOpenAI(model=name, api_key="k"), server)
        server.say(*refusals, calls(("pay", {})), "All paid.")
        chunks = [one for one, _ in desk.agent.graph.stream({"messages": [("user", "Go")]}, stream_mode="messages")]
    assert "".join(one.text for one in chunks if one.type != "tool") == "All paid."
    assert [path.rpartition("/")[2] for path in server.paths] == paths.split()
    assert ("encrypted_content" in json.dumps(server.requests[-1])) == paths.endswith("responses")


@pytest.mark.parametrize("provider", [Anthropic, Bedrock])
def test_where_claude_refuses_forcing_it_is_asked_in_words(provider, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.setenv(name, "testing")
    with serve(provider) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.root)
        desk = Desk(provider.model(server), server)
        refusal = Fail(400, 'tool_choice: type "tool" and "any" are not supported for this model.')
        assert desk.run(refusal, calls(("pay", {})), "Done.", tool_choice="pay").answer == "Done."
        assert desk.run(calls(("pay", {"amount": 2})), "Done.", tool_choice="required").answer == "Done."
    assert ["Reply with a tool call" in json.dumps(one) for one in server.requests] == [False, True, False, True, False]


def test_a_model_that_wants_max_completion_tokens_gets_it(endpoint):
    refusal = Fail(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    Desk("m", endpoint, model_settings={"max_tokens": 9}).run(refusal, "Done.")
    assert (endpoint.requests[1].get("max_tokens"), endpoint.requests[1]["max_completion_tokens"]) == (None, 9)


SEARCH = {"type": "web_search", "web_search": {"enable": True}}


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"model": "m", "model_settings": {"tools": [SEARCH]}},
        lambda: {"model": "m", "model_settings": {"extra_body": {"enable_search": True}}},
        lambda: {"model": openai_model("ChatOpenAI", extra_body={"tools": [SEARCH]})},
    ],
)
def test_a_providers_search_is_kept_and_counts_as_outside_text(endpoint, make):
    desk = Desk(endpoint=endpoint, **make())
    assert [one.reason for one in desk.run(calls(("pay", {}))).pending] == ["untrusted_content"]
    body = endpoint.requests[0]
    assert body.get("enable_search") or body["tools"][0] == SEARCH
    assert "weather" in json.dumps(body["tools"])


SEARCHED = [
    typed(
        "content_block_start",
        index=7,
        content_block={"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}},
    ),
    typed("content_block_delta", index=7, delta={"type": "input_json_delta", "partial_json": '{"query": "news"}'}),
    typed("content_block_stop", index=7),
    typed(
        "content_block_start",
        index=8,
        content_block={"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
    ),
    typed("content_block_stop", index=8),
]


@pytest.mark.parametrize("searched", [True, False])
def test_claudes_search_marks_the_thread_only_when_it_is_used(searched):
    search = {"type": "web_search_20250305", "name": "web_search"}
    with serve(Anthropic) as server:
        desk = Desk(Anthropic.model(server).bind_tools([search]), server)
        run = desk.run(Say(calls=[("pay", {})], deltas=SEARCHED if searched else None), "Done.")
    assert server.requests[0]["tools"][0] == search
    assert [one.tool for one in run.pending] == (["pay"] if searched else [])


def test_a_turn_that_claude_pauses_goes_on():
    pause = typed("message_delta", delta={"stop_reason": "pause_turn"}, usage={"input_tokens": 10, "output_tokens": 5})
    with serve(Anthropic) as server:
        run = Desk(Anthropic.model(server), server).run(
            Say("Looking. ", deltas=[*SEARCHED, pause], end="eof"), "Found."
        )
    assert (run.answer, run.usage.output_tokens) == ("Looking. Found.", 10)
    assert "srvtoolu_1" in json.dumps(server.requests[1]["messages"][-1])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("provider", "search"), [(Responses, {"type": "web_search"}), (Gemini, {"google_search": {}})])
def test_other_providers_keep_their_own_tools_too(provider, search):
    with serve(provider) as server:
        Desk(provider.model(server).bind_tools([search]), server).run("Done.")
    sent = json.dumps(server.requests[0]["tools"])
    assert re.search("web_search|googleSearch", sent) and "weather" in sent


def test_a_schema_is_sent_without_what_goes_without_saying(endpoint):
    def find(owner: str | None, tags: dict | None = None, note: str = "", size: int | None = 5, exact: bool = False):
        """Find."""
        return "found"

    endpoint.say(calls(("find", {"owner": None, "tags": None})), "Done.")
    assert Agent("m", [tool(find, read_only=True)]).run("Go").calls[0].ok
    assert endpoint.requests[0]["tools"][0]["function"]["parameters"]["properties"] == {
        "owner": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "tags": {"type": "object"},
        "note": {"type": "string"},
        "size": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 5},
        "exact": {"type": "boolean"},
    }
