"""examples/support_api.py under uvicorn, with a model that makes whatever call a message asks for."""

import json
import sqlite3
import sys
from contextlib import closing

import httpx
import pytest

from support.http import HttpServer
from support.openai import Endpoint, Fail, calls
from support.servers import ROOT, eventually, free_port, serving

pytestmark = pytest.mark.integration

USERS = {
    "first": {"id": "customer-1"},
    "second": {"id": "customer-2"},
    "hasty": {"id": "customer-1"},
    "manager": {"id": "manager-1", "permissions": ["refunds:approve"]},
}


def obey(request):
    last = request["messages"][-1]
    if last["content"].startswith("[The call to"):
        return f"Update: {last['content'].splitlines()[1]}"
    if last["content"] == "Hello":
        return "Hello."
    if last["role"] == "user" and '["' not in last["content"]:  # Toolrig's reminder: the model stands by its answer
        return request["messages"][-2]["content"]
    if last["role"] == "tool":
        return Fail(401, "internal detail") if "Desk lamp" in last["content"] else f"结果: {last['content']}"
    return calls(json.JSONDecoder().raw_decode(last["content"], last["content"].index('["'))[0])


class Desk:
    """Two server processes on one store. Customers reach the first, and the manager the second.

    The second gives a question no time to speak of, so a customer goes there for one that expires.
    """

    def __init__(self, folder, urls, slack):
        self.folder, self.urls, self.slack = folder, urls, slack

    def request(self, token, path, body=None, **headers):
        url, headers = self.urls[token in ("manager", "hasty")] + path, {"Authorization": f"Bearer {token}", **headers}
        return httpx.request("GET" if body is None else "POST", url, json=body, headers=headers, timeout=60)

    def ask(self, token, tool, headers=(), thread=None, **args):
        text = json.dumps([tool, args]) if tool else "Hello"
        response = self.request(token, "/messages", {"text": text, "thread": thread}, **dict(headers))
        assert response.headers["content-type"] == "application/x-ndjson"
        return [json.loads(line) for line in response.text.splitlines()]

    def decide(self, token, pending, type, **fields):
        decision = {"id": pending["id"], "type": type, **fields}
        return self.request(token, f"/threads/{pending['thread']}/decisions", [decision])

    def posted(self, pending):
        return [one.json["text"] for one in self.slack.requests if pending["thread"] in one.json["text"]]

    def refunded(self):
        with closing(sqlite3.connect(self.folder / "shop.db")) as shop:
            return shop.execute("SELECT sum(refunded_cents) FROM orders").fetchone()[0]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def desk(request, tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("desk"), (free_port(), free_port())
    store = "runs.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    command = [sys.executable, "-m", "uvicorn", "--factory", "--app-dir", ROOT / "examples", "support_api:create_app"]
    with Endpoint() as model, HttpServer({"*": {"ok": True, "channel": "C1", "ts": "1.2"}}) as slack:
        model.respond = obey
        settings = {"API_USERS": json.dumps(USERS), "TOOLRIG_STORE": store}
        settings.update(TOOLRIG_MODEL="any", OPENAI_BASE_URL=model.url)
        settings.update(SLACK_BOT_TOKEN="xoxb-test-token", SLACK_CHANNEL="#refunds", SLACK_API_URL=slack.url)
        first = serving([*command, "--port", ports[0]], ports[0], folder, **settings)
        second = serving([*command, "--port", ports[1]], ports[1], folder, HOURS_TO_DECIDE="0.0001", **settings)
        with first as one, second as other:
            yield Desk(folder, [one.url, other.url], slack)


def test_a_request_with_no_valid_token_is_refused(desk):
    assert desk.request("guess", "/threads").status_code == 401
    assert httpx.get(f"{desk.urls[0]}/pending").status_code == 401


def test_events_are_streamed_as_json(desk):
    events = desk.ask("first", "list_orders")
    assert list(dict.fromkeys(event["type"] for event in events)) == ["call_start", "call_end", "text", "end"]
    answer = events[-1]["run"]["answer"]
    assert "".join(event.get("text", "") for event in events) == answer
    assert "1001" in answer
    assert "1002" not in answer


def test_a_failure_ends_the_stream_without_its_details(desk):
    assert desk.ask("second", "list_orders")[-1] == {"type": "error", "text": "Please try again later."}


def test_a_customer_cannot_refund_anothers_order(desk):
    run = desk.ask("second", "refund", order_id="1001", amount=1)[-1]["run"]
    assert (run["status"], run["pending"]) == ("done", [])
    assert "has no order 1001" in run["answer"]


def test_a_customer_cannot_reach_anothers_thread(desk):
    run = desk.ask("first", "refund", order_id="1001", amount=1)[-1]["run"]
    for thread in (run["thread"], "unknown"):
        for path, body in {
            f"/threads/{thread}": None,
            f"/threads/{thread}/decisions": [{"id": run["pending"][0]["id"], "type": "reject"}],
            "/messages": {"text": "Hello", "thread": thread},
        }.items():
            response = desk.request("second", path, body)
            assert (response.status_code, response.json()) == (404, {"detail": "There is no such thread."})
    for path in ("/threads", "/pending"):
        assert run["thread"] in desk.request("first", path).text
        assert run["thread"] not in desk.request("second", path).text


def test_only_a_manager_approves_a_refund_and_only_once(desk):
    before, thread = desk.refunded(), desk.ask("first", "refund", order_id="1001", amount=19.9)[-1]["run"]["thread"]
    (pending,) = (one for one in desk.request("manager", "/pending").json() if one["thread"] == thread)
    assert "to customer-1 for order 1001 (Kettle)" in pending["preview"]
    path, approval = f"/threads/{thread}/decisions", [{"id": pending["id"], "type": "approve"}]
    assert desk.request("first", path, approval).status_code == 422

    assert desk.refunded() == before
    assert desk.request("manager", path, approval).json()["status"] == "done"
    assert desk.request("manager", path, approval).status_code == 404
    assert desk.request("first", f"/threads/{thread}").json()["answer"] == "结果: Refunded 19.9."
    assert desk.refunded() == before + 1990


def test_a_retried_request_asks_for_one_refund(desk):
    first, second = (desk.ask("first", "refund", {"Idempotency-Key": "k"}, order_id="1001", amount=2) for _ in range(2))
    assert first[-1]["run"]["pending"] == second[-1]["run"]["pending"] != []


def test_a_customer_chats_while_a_refund_waits_and_gets_a_follow_up_from_the_other_worker(desk):
    before, (pending,) = desk.refunded(), desk.ask("first", "refund", order_id="1001", amount=3)[-1]["run"]["pending"]
    thread = pending["thread"]
    run = desk.ask("first", None, thread=thread)[-1]["run"]
    assert (run["status"], run["answer"], run["pending"]) == ("done", "Hello.", [pending])
    assert desk.ask("first", "refund", thread=thread, order_id="1001", amount=3)[-1]["run"]["pending"] == [pending]
    (posted,) = desk.posted(pending)
    assert (pending["preview"] in posted, pending["id"] in posted) == (True, True)
    assert desk.decide("manager", pending, "edit", args={"order_id": "1001", "amount": 2}).status_code == 200
    assert desk.request("first", f"/threads/{thread}").json()["answer"] == "Update: Refunded 2."
    assert (desk.refunded(), len(desk.posted(pending))) == (before + 200, 1)


def test_a_customer_withdraws_a_refund(desk):
    before, (pending,) = desk.refunded(), desk.ask("first", "refund", order_id="1001", amount=3)[-1]["run"]["pending"]
    desk.ask("first", None, thread=pending["thread"])
    assert "withdrew" in desk.decide("first", pending, "reject").json()["answer"]
    assert (desk.decide("manager", pending, "approve").status_code, desk.refunded()) == (404, before)


def test_a_refund_that_nobody_decides_expires(desk):
    before, (pending,) = desk.refunded(), desk.ask("hasty", "refund", order_id="1001", amount=3)[-1]["run"]["pending"]
    eventually(lambda: pending["id"] not in desk.request("manager", "/pending").text)
    assert "expired" in desk.decide("manager", pending, "approve").json()["detail"]
    assert "expired" in desk.request("first", f"/threads/{pending['thread']}/decisions", []).json()["answer"]
    assert desk.refunded() == before


def test_the_model_asks_the_customer_and_no_manager(desk):
    (pending,) = desk.ask("first", "ask_user", question="Which?", choices=["Kettle", "Lid"])[-1]["run"]["pending"]
    assert (pending["message"], pending["choices"], desk.posted(pending)) == ("Which?", ["Kettle", "Lid"], [])
    assert desk.decide("first", pending, "answer", value="Kettle").json()["answer"] == "结果: Kettle"
