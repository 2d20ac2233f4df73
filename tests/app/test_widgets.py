import pytest
from ipywidgets import HTML, Button, Text, Textarea
from langgraph.types import interrupt

from toolrig import Agent, CallContext, User, tool, toolkits
from toolrig.testing import ScriptedModel, call
from toolrig.widgets import review


@pytest.fixture
def paid():
    return []


@pytest.fixture
def make(paid):
    def make(*script, **policy):
        @tool(requires_confirmation=True, **policy)
        def pay(to: str, amount: int, call: CallContext) -> str:
            """Pay."""
            paid.append((to, amount, call.context) if call.context else (to, amount))
            return "paid"

        return Agent(ScriptedModel(script), tools=[pay], store=":memory:")

    return make


def find(widget, kind):
    inside = [found for child in getattr(widget, "children", ()) for found in find(child, kind)]
    return [widget] if type(widget) is kind else inside


def buttons(widget, label):
    return [button for button in find(widget, Button) if button.description == label]


def shown(widget):
    return "".join(one.value for one in find(widget, HTML))


def test_each_click_decides_one_call_and_shows_what_follows(make, paid):
    agent = make([call("pay", to="a", amount=1), call("pay", to="b", amount=2)], call("pay", to="c", amount=3), "Bye.")
    widget = review(agent, agent.run("Pay"))
    find(widget, Text)[1].value = "Not b."
    buttons(widget, "Approve")[0].click()
    assert paid == [("a", 1)]
    buttons(widget, "Reject")[0].click()
    assert "Not b." in widget.run.calls[1].text
    buttons(widget, "Approve")[0].click()
    assert paid == [("a", 1), ("c", 3)]
    assert "Bye." in shown(widget)
    assert find(widget, Button) == []


def test_a_second_click_on_the_same_button_approves_nothing_more(make, paid):
    agent = make(call("pay", to="a", amount=1), call("pay", to="a", amount=5000))
    widget = review(agent, agent.run("Pay"))
    [approve] = buttons(widget, "Approve")
    approve.click()
    approve.click()
    assert paid == [("a", 1)]
    assert [one.args["amount"] for one in widget.run.pending] == [5000]


def test_a_bad_edit_is_explained_and_can_be_mended(make, paid):
    agent = make(call("pay", to="北京\u202e\U000e0041", amount=100), "Done.")
    widget = review(agent, agent.run("Pay"))
    buttons(widget, "Edit")[0].click()
    assert buttons(widget, "Approve") == []
    [editor], [confirm] = find(widget, Textarea), buttons(widget, "Approve as edited")
    original = editor.value
    assert r"北京\u202e" in original
    for amount, complaint in [("1 0", "not valid JSON"), ('"many"', "The edit of pay is refused")]:
        editor.value = original.replace("100", amount)
        confirm.click()
        assert complaint in shown(widget)
        assert (paid, confirm.disabled, find(widget, Textarea)) == ([], False, [editor])
    editor.value = original.replace("100", "7")
    confirm.click()
    assert paid == [("北京\u202e\U000e0041", 7)]


def test_the_buttons_decide_as_the_user_and_pass_the_context_on(make, paid):
    agent = make(call("pay", to="a", amount=1), "Done.", approvers="pay:approve")
    run = agent.run("Pay", user=User("customer"))
    own = review(agent, run, User("customer"))
    buttons(own, "Approve")[0].click()
    assert (paid, own.run.status) == ([], "waiting")
    buttons(review(agent, run, User("manager", {"pay:approve"}), context="shop"), "Approve")[0].click()
    assert paid == [("a", 1, "shop")]


def test_a_call_decided_elsewhere_is_not_run_again(make, paid):
    agent = make(call("pay", to="a", amount=1), "Done.")
    widget = review(agent, run := agent.run("Pay"))
    agent.resume(run.thread, [run.pending[0].approve()])
    buttons(widget, "Approve")[0].click()
    assert (paid, widget.run.status) == ([("a", 1)], "done")
    assert "already decided" in shown(widget)


def test_a_failure_after_the_call_is_shown_with_what_did_run(make):
    agent = make(call("pay", to="a", amount=1), RuntimeError("<b>no model</b>"))
    widget = review(agent, agent.run("Pay"))
    buttons(widget, "Approve")[0].click()
    assert "&lt;b&gt;no model" in shown(widget)
    assert (widget.run.status, [one.ok for one in widget.run.calls]) == ("stopped", [True])


def cards(widget):
    return [shown(card) for card in widget.children[1:-2]]


def test_decided_cards_stay_in_call_order_and_say_what_became_of_them(make, paid):
    agent = make([call("pay", to="a", amount=1)] * 2 + [call("pay", to="c", amount=3)], "Done.", read_only=False)
    widget = review(agent, agent.run("Pay"))
    buttons(widget, "Approve")[1].click()
    assert paid == [] and "3 calls" in shown(widget)
    assert ["Approved. It runs when" in card for card in cards(widget)] == [False, True, False]
    find(widget, Text)[0].value = "Once will do"
    buttons(widget, "Reject")[0].click()
    first, second, third = cards(widget)
    assert "Rejected. Once will do" in first and "Approved. It ran: paid" in second and "pay waits" in third


def test_an_edits_error_stays_under_its_card_in_plain_words_until_cancel(make):
    agent = make([call("pay", to="a", amount=1), call("pay", to="b", amount=2)])
    widget = review(agent, agent.run("Pay"))
    buttons(widget, "Edit")[0].click()
    find(widget, Textarea)[0].value = '{"to": "a", "amount": "many"}'
    buttons(widget, "Approve as edited")[0].click()
    assert ["amount: Input should be a valid integer" in card for card in cards(widget)] == [True, False]
    assert "Expected" not in shown(widget)
    buttons(widget, "Cancel")[0].click()
    assert "is refused" not in shown(widget)


def test_a_late_click_on_a_decided_card_does_and_says_nothing(make, paid):
    agent = make(call("pay", to="a", amount=1), "Done.")
    widget = review(agent, agent.run("Pay"))
    approve, *others = find(widget, Button)
    approve.click()
    after = shown(widget)
    for button in (approve, *others):
        button.click()
    assert (paid, shown(widget), find(widget, Button)) == ([("a", 1)], after, [])


def test_the_buttons_speak_the_users_language_and_a_saved_notebook_keeps_the_question(make):
    agent = make(call("pay", to="小李", amount=1))
    widget = review(agent, agent.run("给小李付款"))
    assert [button.description for button in find(widget, Button)] == ["批准", "修改", "拒绝"]
    assert "pay 等待你的决定" in widget._repr_mimebundle_()["text/html"]


def test_a_tools_own_question_takes_a_typed_answer():
    @tool(idempotent=True)
    def paint() -> str:
        """Paint."""
        return f"Painted {interrupt('Which colour?')}."

    agent = Agent(ScriptedModel([call("paint"), "Done."]), [paint], store=":memory:")
    widget = review(agent, agent.run("Paint it"))
    [answer] = buttons(widget, "Answer")
    answer.click()
    assert "Which colour?" in shown(widget) and "Type your answer first." in shown(widget)
    find(widget, Text)[0].value = "blue"
    answer.click()
    assert "Answered. It ran: Painted blue." in shown(widget)


@pytest.mark.parametrize(("label", "text"), [("<b>Blue", "<b>Blue"), ("Answer", "Green"), ("Skip", "not to answer")])
def test_the_models_question_takes_a_choice_or_any_answer(label, text):
    script = [call("ask_user", question="Which colour?", choices=["Red", "<b>Blue"]), "Done."]
    agent = Agent(ScriptedModel(script), toolkits.ask_user(), store=":memory:")
    widget = review(agent, agent.run("Paint"))
    assert ("Which colour?" in shown(widget), "<b>Blue" in shown(widget), buttons(widget, "Approve")) == (
        True,
        False,
        [],
    )
    find(widget, Text)[0].value = "Green"
    buttons(widget, label)[0].click()
    assert (text in widget.run.calls[0].text, widget.run.answer) == (True, "Done.")
    assert all(button.disabled for button in find(widget, Button))


def test_a_requester_withdraws_a_call_that_the_chat_has_passed(make, paid):
    agent, user = make(call("pay", to="a", amount=1), "Here.", "Dropped.", approvers="boss"), User("c1")
    agent.run("Pay", thread="t", user=user)
    widget = review(agent, agent.run("Hello?", thread="t", user=user), user)
    buttons(widget, "Withdraw")[0].click()
    assert ("Withdrawn." in shown(widget), widget.run.answer, paid) == (True, "Dropped.", [])
