"""No refusal that something in the history causes leaves a thread unable to take the next message."""

import hashlib
import json
import random
from contextlib import nullcontext, suppress

import pytest

from support.desk import Desk
from support.openai import Endpoint, Fail, Say, calls
from support.providers import SIGNATURE, Anthropic, serve
from toolrig import ModelError, tool

RISK = Fail(400, "Content Exists Risk")


def refusing(failure, *script):
    replies = iter(script)
    return lambda body: failure if "BAD" in json.dumps(body["messages"]) else next(replies, "Done.")


def with_news(desk):
    desk.agent.registry.register(
        tool(lambda number: "BAD news" if number in "13" else "Good news", name="news", read_only=True)
    )
    return desk


def test_only_the_flagged_results_are_withheld_and_both_sides_are_told(desk):
    desk.endpoint.respond = refusing(RISK, calls(*[("news", {"number": number}) for number in "123"]))
    run = with_news(desk).run()
    assert run.answer == "Done."
    assert ["withheld" in text for text in desk.endpoint.results()] == [True, False, True]
    assert run.calls[0].text == "BAD news"
    (notice,) = run.cautions
    assert "a result of news" in notice and "Content Exists Risk" in notice
    asked = len(desk.endpoint.requests)
    assert (desk.run().cautions, len(desk.endpoint.requests)) == ([], asked + 1)


@pytest.mark.parametrize("failure", [RISK, Fail(429, "Insufficient balance")])
def test_a_fallback_gets_at_once_what_the_first_model_will_not_take(endpoint, monkeypatch, failure):
    endpoint.respond = refusing(failure, calls(("news", {"number": "1"})))
    with Endpoint("From the spare.") as spare:
        monkeypatch.setenv("OLLAMA_BASE_URL", spare.url)
        assert with_news(Desk("m", endpoint, fallbacks=["ollama:spare"])).run().answer == "From the spare."
    assert (spare.results(), len(endpoint.requests)) == (["BAD news"], 2)


def test_the_users_own_flagged_message_fails_and_costs_the_thread_nothing_else(desk):
    desk.endpoint.respond = refusing(RISK, calls(("weather", {"city": "Oslo"})))
    desk.run()
    with pytest.raises(ModelError, match="content filter"):
        desk.run(prompt="BAD words")
    assert desk.run(prompt="Next").answer == "Done."
    assert json.dumps(desk.endpoint.requests[-1]).count("withheld") == 1


def test_a_refusal_that_is_not_the_historys_fault_withholds_nothing(desk):
    desk.run(calls(("weather", {"city": "Oslo"})), "Done.")
    with pytest.raises(ModelError, match="temperature"):
        desk.run(Fail(400, "temperature is too high"))
    assert desk.goes_on()
    assert "withheld" not in json.dumps(desk.endpoint.requests[-1])


class Claude(Anthropic):
    """Signs each thinking block with all that came before it, and refuses one whose signature no longer fits."""

    @staticmethod
    def signature(body, count):
        before = json.dumps([body["system"], body.get("tools"), body["messages"][:count]], sort_keys=True)
        return hashlib.sha256(before.encode()).hexdigest()

    def problem(self, body):
        self.signed = self.signature(body, len(body["messages"]))
        for count, message in enumerate(body["messages"]):
            for block in message["content"] if isinstance(message["content"], list) else ():
                if block["type"] == "thinking" and block["signature"] != self.signature(body, count):
                    return "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
        return super().problem(body)

    def send_stream(self, pieces, *args):
        super().send_stream([piece.replace(SIGNATURE.encode(), self.signed.encode()) for piece in pieces], *args)


def test_claude_goes_on_after_the_tools_change_and_keeps_its_later_thinking():
    with serve(Claude) as server:
        desk = Desk(Claude.model(server), server)
        run = desk.run(calls(("report", {"topic": "long " * 10})), calls(("pay", {})), "Done.")
        assert (run.answer, len(server.requests)) == ("Done.", 3)
        run = desk.run(calls(("pay", {})), "Fewer.", tools=["pay"])
        assert (run.answer, run.cautions, len(server.requests)) == ("Fewer.", [], 6)
        assert json.dumps(server.requests[-1]).count('"signature"') == 1


@pytest.mark.parametrize("seed", range(24))
def test_whatever_is_refused_the_thread_takes_the_next_message(endpoint, seed):
    chance = random.Random(seed)
    failure = chance.choice([RISK, Fail(400, "Invalid input."), Fail(422), Fail(500, "Jinja Exception: no")])

    def word():
        return "BAD" if chance.random() < 0.15 else "fine"

    def reply():
        steps = [("news", {"number": chance.choice("12456")}), ("pay", {"note": word()}), ("photo", {})]
        return Say(word(), chance.sample(steps, chance.choice([0, 0, 1, 3])), fields={"reasoning_content": word()})

    def provider(body):
        return failure if any(text in json.dumps(body["messages"]) for text in refused) else reply()

    refused, endpoint.respond = ["BAD"], provider
    desk = with_news(Desk("m-vision", endpoint, max_steps=4, approve=lambda pending: True))
    for number in range(5):
        prompt = f"{word()} message {number}"
        with suppress(ModelError) if "BAD" in prompt else nullcontext():
            desk.run(prompt=prompt)
        if chance.random() < 0.3:  # what was taken before is refused from now on
            refused.append(chance.choice(["image_url", "Good news", f"message {number}"]))
