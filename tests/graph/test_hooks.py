import itertools
from types import SimpleNamespace as Hook

import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import SystemMessage

from support.openai import calls
from toolrig import Agent, ConfigError, SendBack, ToolPermissionError, User, tool
from toolrig.testing import ScriptedModel, call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def make(paid):
    def make(model, *hooks, **options):
        def pay(amount: int, ref: int = 0):
            paid.append(amount)
            return "paid"

        tools = [
            tool(pay, requires_confirmation=lambda amount: amount > 100),
            tool(lambda: "x", name="look", read_only=True),
        ]
        return Agent(
            ScriptedModel(model) if isinstance(model, list) else model, tools, hooks=hooks, store=":memory:", **options
        )

    return make


async def brief(user, context):
    return f"Serve {user.id} in {context}."


@pytest.mark.parametrize(
    ("given", "start"),
    [
        (brief, "Serve u7 in shop.\n"),
        (lambda: SystemMessage("Be brief."), "Be brief.\n"),
        (SystemMessage([{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]), "Be brief."),
    ],
)
def test_a_system_prompt_may_be_a_function_or_a_message(given, start, make):
    make(model := ScriptedModel(["ok"]), system_prompt=given).run("hi", user=User("u7"), context="shop")
    system = model.requests[0]["messages"][0]
    assert system.text.startswith(start) and "untrusted" in system.text
    assert ("cache_control" in str(system.content)) == isinstance(given, SystemMessage)


@pytest.mark.parametrize(
    "options",
    [
        {"system_prompt": lambda ctx: ""},
        {"hooks": [print]},
        {"hooks": [Hook(before_calls=print, after_call=lambda result: None)]},
        {"hooks": [Hook(before_call=lambda call, runtime: None)]},
    ],
)
def test_a_function_that_would_be_called_wrongly_or_never_is_refused(options):
    with pytest.raises(ConfigError):
        Agent(ScriptedModel(), **options)


def test_a_request_is_changed_for_the_model_and_not_in_the_thread(make, paid):
    def change(request):
        request.messages[0].content = "masked"
        request.model = big if request.step else None
        request.system_prompt = f"Step {request.step}."
        request.tools.remove("pay")

    small, big = ScriptedModel([call("pay", amount=1)]), ScriptedModel(["ok"])
    run = make(small, Hook(before_model=change)).run("secret")
    assert (run.answer, run.messages[0].text, run.calls[0].error.kind, paid) == ("ok", "secret", "permission", [])
    assert [one.text[:7] for one in big.requests[0]["messages"][:2]] == ["Step 1.", "masked"]
    assert "pay" not in [one["function"]["name"] for one in small.requests[0]["tools"]]


def test_a_refused_message_never_reaches_the_model(make):
    model = ScriptedModel(["Hello."])
    agent = make(model, Hook(before_model=lambda messages: "Not here." if "poker" in messages[-1].text else None))
    assert [agent.run(text, thread="t").answer for text in ("poker tips", "hi")] == ["Not here.", "Hello."]
    assert [one.text for one in model.requests[0]["messages"][1:]] == ["hi"]


def test_an_answer_is_sent_back_or_replaced_before_anybody_sees_it(make):
    def check(reply):
        return SendBack("Say why.") if reply.text == "No." else reply.text.replace("dummy", "friend")

    model = ScriptedModel(["No.", "Because, dummy."])
    events = list(make(model, Hook(after_model=check)).stream("hi"))
    assert "".join(one.text for one in events if one.type == "text") == events[-1].run.answer == "Because, friend."
    assert model.requests[1]["messages"][-1].text == "Say why."
    streamed = make(["Yes, dummy."], Hook(after_model=check)).graph.stream({"messages": "hi"}, stream_mode="messages")
    assert "dummy" not in str(list(streamed))


def test_a_changed_call_is_validated_and_asked_about_as_changed(make, paid):
    references, seen = itertools.count(), []
    hook = Hook(
        before_call=lambda args: {"amount": args["amount"] * 10 or "much", "ref": next(references)},
        after_call=lambda result: (
            seen.append(result.error.kind if result.error else result.value) or result.args.clear()
        ),
        on_pending=lambda pending: seen.append(pending.args["amount"]),
    )
    agent = make([call("pay", amount=0), call("pay", amount=20), "ok"], hook)
    (pending,) = agent.run("hi", thread="t").pending
    assert agent.resume("t").pending == [pending]
    assert agent.resume("t", [pending.approve()]).calls[1].args["amount"] == 200
    assert (seen, paid) == (["argument", 200, "paid"], [200])


@pytest.mark.parametrize("error", [ToolPermissionError("Too much."), KeyError("limit")])
def test_a_hook_that_raises_stops_the_call_in_a_plan_an_edit_or_a_sub_agent(error, make, paid):
    def limit(call):
        if call.args.get("amount", 0) > 500:
            raise error

    plan = call("run_plan", steps=[{"id": "a", "tool": "pay", "args": {"amount": 900}}])
    agent = make([plan, call("sub", task="x"), call("pay", amount=200), "ok"], Hook(before_call=limit))
    agent.registry.register(make([call("pay", amount=900), "No."]).as_tool("sub", "Pays."))
    (pending,) = agent.run("hi", thread="t").pending
    assert (agent.resume("t", [pending.edit(amount=900)]).answer, paid) == ("ok", [])


def test_callbacks_hear_what_langchains_own_client_would_tell_them(endpoint, make):
    class Tracer(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, invocation_params, metadata, **_):
            started.append(
                (
                    serialized["id"][-1],
                    invocation_params["temperature"],
                    metadata["ls_model_name"],
                    len(invocation_params["tools"]),
                )
            )

    started = []
    endpoint.say(calls(("look", {})), "ok")
    with get_usage_metadata_callback() as usage:
        run = make("m", model_settings={"temperature": 0.5}).run("hi", config={"callbacks": [Tracer()]})
    assert started == [("ChatOpenAI", 0.5, "m", 4)] * 2
    assert usage.usage_metadata["m"]["total_tokens"] == run.usage.total_tokens > 0
