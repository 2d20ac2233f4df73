"""examples/support_api.py under uvicorn, with a model that makes whatever call a message asks for."""

import json
import sqlite3
import sys
from contextlib import closing

import httpx
import pytest

from support.openai import Endpoint, Fail, calls
from support.servers import ROOT, free_port, serving

pytestmark = pytest.mark.integration

USERS = {
    "first": {"id": "customer-1"},
    "second": {"id": "customer-2"},
    "manager": {"id": "manager-1", "permissions": ["refunds:approve"]},
}


def obey(request):
    last = request["messages"][-1]
    if last["role"] == "user" and '["' not in last["content"]:  # Toolrig's reminder: the model stands by its answer
        return request["messages"][-2]["content"]
    if last["role"] == "tool":
        return Fail(401, "internal detail") if "Desk lamp" in last["content"] else f"结果: {last['content']}"
    return calls(json.JSONDecoder().raw_decode(last["content"], last["content"].index('["'))[0])


class Desk:
    """Two server processes on one store. Customers reach the first, and the manager the second."""

    def __init__(self, folder, urls):
        self.folder, self.urls = folder, urls

    def request(self, token, path, body=None, **headers):
        url, headers = self.urls[token == "manager"] + path, {"Authorization": f"Bearer {token}", **headers}
        return httpx.request("GET" if body is None else "POST", url, json=body, headers=headers, timeout=60)

    def ask(self, token, tool, headers=(), **args):
        response = self.request(token, "/messages", {"text": json.dumps([tool, args])}, **dict(headers))
        assert response.headers["content-type"] == "application/x-ndjson"
        return [json.loads(line) for line in response.text.splitlines()]

    def refunded(self):
        with closing(sqlite3.connect(self.folder / "shop.db")) as shop:
            return shop.execute("SELECT sum(refunded_cents) FROM orders").fetchone()[0]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def desk(request, tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("desk"), (free_port(), free_port())
    store = "runs.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    command = [sys.executable, "-m", "uvicorn", "--factory", "--app-dir", ROOT / "examples", "support_api:create_app"]
    with Endpoint() as model:
        model.respond = obey
        settings = {"API_USERS": json.dumps(USERS), "TOOLRIG_STORE": store}
        settings.update(TOOLRIG_MODEL="any", OPENAI_BASE_URL=model.url)
        first, second = (serving([*command, "--port", port], port, folder, **settings) for port in ports)
        with first as one, second as other:
            yield Desk(folder, [one.url, other.url])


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
