import json
import random

import pytest

from support.desk import Desk
from support.openai import Fail, Say, calls, event


@pytest.mark.parametrize(
    ("sent", "ran", "repair"),
    [
        ('{"amount": 5,}', {"amount": 5}, "trailing comma"),
        ('{"tags": ["a,]",\n],\n}', {"amount": 1, "tags": ["a,]"]}, "trailing comma"),
        ('```json\n{"amount": 5}\n```', {"amount": 5}, "code fence"),
        (json.dumps('{"amount": 5}'), {"amount": 5}, "double-encoded JSON"),
        ("", {"amount": 1}, "empty arguments"),
        ("null", {"amount": 1}, "empty arguments"),
        ({"tags": '["a"]', "note": '["b"]'}, {"amount": 1, "tags": ["a"], "note": '["b"]'}, "tags was a JSON string"),
        ({"to": '{"名": 1}', "note": "{1,}"}, {"amount": 1, "to": {"名": 1}, "note": "{1,}"}, "to was a JSON string"),
    ],
)
def test_arguments_with_one_reading_are_repaired_with_no_extra_request(desk, sent, ran, repair):
    run = desk.run(calls(("pay", sent)), "Done.")
    assert (desk.ran, run.calls[0].repairs, run.answer) == ([ran], [repair], "Done.")
    assert desk.goes_on()


@pytest.mark.parametrize("finish", ["length", "tool_calls", "stop"])
@pytest.mark.parametrize("sent", ['{"amount": 50', '{"amount": 50,', '{"to": {"a": 1}', '```json\n{"amount": 50}'])
def test_a_cut_off_call_never_runs_and_the_whole_one_before_it_does(desk, sent, finish):
    run = desk.run(Say(calls=[("weather", {"city": "Oslo"}), ("pay", sent)], finish=finish), "Sorry.")
    assert desk.ran == ["Oslo"]
    assert [call.ok for call in run.calls] == [True, False]
    assert "did not run" in desk.endpoint.results()[1]
    assert desk.goes_on()


def test_a_call_cut_off_before_its_arguments_does_not_run_with_defaults(desk):
    desk.run(Say(calls=[("pay", "")], finish="length"), "Sorry.")
    assert desk.ran == []
    assert "cut off" in desk.endpoint.results()[0]


def test_a_header_alone_does_not_run_when_the_stream_ends_with_no_reason(streamed):
    streamed.run(Say(deltas=[delta(0, "a", "pay"), event("[DONE]")], end="eof"), "Sorry.")
    assert streamed.ran == []


@pytest.mark.parametrize("end", ["eof", "drop"])
def test_a_broken_reply_is_asked_for_again_and_none_of_it_counts(desk, end):
    broken = Say(calls=[("pay", {"amount": 5}), ("pay", '{"amount": 50')], end=end)
    run = desk.run(broken, calls(("pay", {"amount": 500})), Say("The total is 1", end=end), "The total is 1,500.")
    assert (desk.ran, run.answer) == ([{"amount": 500}], "The total is 1,500.")
    assert desk.goes_on()


@pytest.mark.parametrize(
    "failure",
    [
        event({"error": {"code": 502, "message": "Provider disconnected"}, "choices": [{"finish_reason": "error"}]}),
        event({"error": {"code": "internal_error", "message": "Failed"}}),
        event({"object": "error", "message": "Engine dead", "code": 500}),
        b'error: {"code": 500, "message": "Failed"}\n\n',
        event({"choices": [{"delta": {}, "finish_reason": "insufficient_system_resource"}]}),
        event({"choices": [{"delta": {}, "finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}]}),
        event({"choices": [{"delta": {}, "finish_reason": "abort"}]}),
        b'data: {"choices": [{"del\n\n',
    ],
)
def test_an_error_inside_a_stream_voids_its_text(streamed, failure):
    streamed.endpoint.say(Say(deltas=[{"content": "Half"}, failure, event("[DONE]")], end="eof"), "Whole.")
    events = list(streamed.agent.stream("Go"))
    assert [one.type for one in events] == ["text", "retry", "text", "end"]
    assert events[-1].run.answer == "Whole."


@pytest.mark.parametrize("reason", ["length", "content_filter"])
def test_an_answer_that_hits_a_limit_stops_the_run(desk, reason):
    run = desk.run(Say("The total is 1", finish=reason))
    assert (run.status, run.reason, run.answer) == ("stopped", reason, None)
    desk.endpoint.say("1,500.")
    assert desk.agent.resume("t").answer == "1,500."
    assert desk.goes_on()


def test_an_empty_reply_is_no_answer(desk):
    assert desk.run("", "Here.").answer == "Here."
    assert desk.run("", " ", "").reason == "no_answer"
    assert desk.goes_on()


@pytest.mark.parametrize(
    ("name", "sent", "told"),
    [
        ("weather", "{city: Oslo}", ["not valid JSON"]),
        ("weather", '["Oslo"]', ["JSON object"]),
        ("pay", '{"amount": 1}{"amount": 2}', ["not valid JSON"]),
        ("weather", {}, ["city", "required"]),
        ("pay", {"amount": "lots", "tags": 3}, ["amount", "integer", "tags", "array"]),
        ("pay", {"amount": 5, "dry_run": True}, ["dry_run", "Allowed: amount, tags"]),
        ("photo", {"dry_run": True}, ["dry_run", "Allowed: none"]),
        ("get_weather", {"city": "Oslo"}, ["no tool named", "nearest names: weather"]),
        ("functions.weather", {"city": "Oslo"}, ["no tool named", "nearest names: weather"]),
        ("天气", {}, ["no tool named", "weather"]),
        ("", {}, ["no tool named"]),
    ],
)
def test_a_wrong_call_does_not_run_and_the_model_is_told_why(desk, name, sent, told):
    run = desk.run(calls((name, sent)), "Sorry.")
    assert not desk.ran and not run.calls[0].ok
    assert [words for words in told if words not in desk.endpoint.results()[0]] == []
    assert desk.goes_on()


@pytest.mark.parametrize("id", [None, "", "call_0", "functions.weather:0", 7])
def test_calls_pair_with_their_results_whatever_their_ids(desk, id):
    for cities in ("AB", "CD"):
        desk.run(calls(*[("weather", {"city": city}, id) for city in cities]), "Done.")
    assert sorted(desk.ran) == list("ABCD")
    assert desk.endpoint.results() == [f"Sunny in {city}" for city in "ABCD"]
    assert desk.goes_on()


def delta(index=None, id=None, name=None, arguments=""):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return {"tool_calls": [{key: value for key, value in call.items() if value is not None}]}


A, B = '{"amount": 1}', '{"amount": 2}'
SHAPES = {
    "whole with no index or id": [delta(None, "", "pay", A), delta(None, "", "pay", B)],
    "whole at index 0": [delta(0, "a", "pay", A), delta(0, "b", "pay", B)],
    "one id at index 0": [delta(0, "a", "pay", A), delta(0, "a", "pay", B)],
    "interleaved": [
        *(delta(0, "a", "pay", A[:5]), delta(1, "b", "pay", B[:5])),
        *(delta(0, arguments=A[5:]), delta(1, arguments=B[5:])),
    ],
    "interleaved by id": [
        *(delta(None, "a", "pay", A[:5]), delta(None, "b", "pay", B[:5])),
        *(delta(None, "a", arguments=A[5:]), delta(None, "b", arguments=B[5:])),
    ],
    "a closing header": [delta(0, "a", "pay", A), delta(0, "", "pay"), delta(1, "b", "pay", B), delta(1, "b", "pay")],
    "a closing copy": [delta(0, "a", "pay"), delta(0, arguments=A), delta(0, "a", "pay", A), delta(1, "b", "pay", B)],
    "a name in pieces": [delta(0, "a", "p"), delta(0, None, "ay"), delta(0, arguments=A), delta(1, "b", "pay", B)],
    "an index on arguments only": [delta(None, "a", "pay"), delta(0, arguments=A), delta(1, "b", "pay", B)],
    "arguments as objects": [delta(0, "a", "pay", {"amount": 1}), delta(1, "b", "pay", {"amount": 2})],
    "comments and empty chunks": [
        *(b": OPENROUTER PROCESSING\r\n\r\n", event({"choices": []}), {"content": None, "tool_calls": None}),
        *(delta(1, "a", "pay", A), delta(2, "b", "pay", B)),
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_call_runs_once_however_its_deltas_are_shaped(streamed, shape):
    streamed.run(Say(deltas=SHAPES[shape], finish="stop"), "Done.")
    assert streamed.ran == [{"amount": 1}, {"amount": 2}]
    assert streamed.endpoint.results() == ["Paid 1", "Paid 2"]
    assert streamed.goes_on()


def test_random_calls_survive_any_cutting_into_deltas_and_packets(endpoint):
    desk, rng = Desk("m", endpoint), random.Random(3)
    for _ in range(60):
        cities = [f"{n}" + "".join(rng.choices('{}"\\`, 北😀', k=rng.randrange(8))) for n in range(rng.randint(1, 4))]
        index = rng.choice([lambda n: n, lambda n: 0, lambda n: None])
        id = rng.choice([lambda n: f"c{n}", lambda n: "c", lambda n: None])
        repeats_id, repeats_name, deltas = rng.random() < 0.5, rng.random() < 0.3, []
        for n, city in enumerate(cities):
            text = json.dumps({"city": city}, ensure_ascii=rng.random() < 0.5)
            cuts = sorted(rng.sample(range(len(text)), rng.randrange(6)))
            for nth, (start, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
                name = "weather" if repeats_name or not nth else None
                deltas.append(delta(index(n), id(n) if repeats_id or not nth else "", name, text[start:end]))
        data = b"".join(event(json.dumps({"choices": [{"delta": one}]}, ensure_ascii=False)) for one in deltas)
        size = rng.randint(7, 300)
        desk.ran.clear()
        endpoint.say(Say(deltas=[data[at : at + size] for at in range(0, len(data), size)]), "Done.")
        desk.agent.run("Go")
        assert (sorted(desk.ran), endpoint.results()) == (cities, [f"Sunny in {city}" for city in cities]), deltas


def test_a_character_split_between_deltas_is_whole_in_the_answer(streamed):
    assert streamed.run(Say(deltas=[{"content": "a\ud83d"}, {"content": "\ude00\ud83d"}])).answer == "a😀\ufffd"
    assert streamed.goes_on()


def block(**fields):
    return f"<tool_call>\n{json.dumps({'name': 'pay', **fields})}\n</tool_call>"


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        (block(arguments={"amount": 5}), [5]),
        (f"\n{block(arguments={'amount': 5})}\n{block(parameters={'amount': 6})}\n", [5, 6]),
        (f"<think>Pay it.</think>\n\n{block(arguments=json.dumps({'amount': 5}))}", [5]),
        (block(args={"amount": 5}) + block(amount=6), [5, 6]),
        ('<tool_call>{"name": "pay", "arguments": {"amount": 50', []),
    ],
)
def test_a_reply_of_only_tagged_calls_is_taken_as_calls_and_not_shown(desk, text, amounts):
    desk.endpoint.say(text, "Done.")
    events = list(desk.agent.stream("Go", thread="t"))
    assert desk.ran == [{"amount": amount} for amount in amounts]
    assert (
        "".join(one.text for one in events if one.type != "reasoning").removeprefix("<think>Pay it.</think>") == "Done."
    )
    assert desk.goes_on()


@pytest.mark.parametrize(
    "text",
    [f"Qwen writes {block()}", f"{block()} is the format.", f"```\n{block()}\n```", "<tool_call> is a tag.", "<t"],
)
def test_a_quoted_call_is_only_text(desk, text):
    desk.endpoint.say(text)
    events = list(desk.agent.stream("Go"))
    assert (desk.ran, events[-1].run.answer, "".join(one.text for one in events)) == ([], text, text)


SIGNED = {"google": {"thought_signature": "c2ln"}}


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "先查天气"},
        {"reasoning_content": ""},
        {"reasoning": "Look it up."},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln", "index": 0}]},
        {"extra_content": SIGNED},
    ],
)
def test_reasoning_and_signatures_go_back_also_after_a_pause_and_an_edit(desk, fields):
    run = desk.run(Say(calls=[("refund", {"amount": 5}, None, SIGNED)], fields=fields), "Done.")
    desk.agent.resume("t", [run.pending[0].edit(amount=4)])
    assert desk.goes_on()
    for request in desk.endpoint.requests[1:]:
        assert fields.items() <= request["messages"][2].items()
        assert request["messages"][2]["tool_calls"][0]["extra_content"] == SIGNED


def test_streamed_reasoning_is_joined(streamed):
    pieces = [{"text": "Let "}, {"text": "me."}, {"signature": "c2ln"}]
    kind = {"type": "reasoning.text", "index": 0}
    deltas = [{"reasoning": one.get("text"), "reasoning_details": [kind | one]} for one in pieces]
    streamed.run(Say(deltas=[*deltas, delta(0, "a", "pay", A)]), "Done.")
    sent = streamed.endpoint.requests[1]["messages"][2]
    assert sent["reasoning"] == "Let me."
    assert sent["reasoning_details"] == [{**kind, "text": "Let me.", "signature": "c2ln"}]


@pytest.mark.parametrize(
    ("field", "refusal"),
    [
        ("reasoning_content", "The reasoning_content in the thinking mode must be passed back to the API."),
        ("thought_signature", "Function call is missing a thought_signature in functionCall parts."),
    ],
)
def test_an_endpoint_that_demands_its_field_on_older_calls_gets_a_stand_in(desk, field, refusal):
    desk.run(calls(("pay", {})), "Done.")
    desk.endpoint.respond = lambda body: "Fine." if field in json.dumps(body) else Fail(400, refusal)
    assert [desk.run().answer, desk.run().answer] == ["Fine.", "Fine."]
    assert len(desk.endpoint.requests) == 5
