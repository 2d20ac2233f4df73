import asyncio
import contextlib
import gc
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import need
from toolrig import Agent, ConfigError, Registry, tool, toolkits
from toolrig.testing import ScriptedModel, call

pytestmark = pytest.mark.integration

SHOP = {"command": sys.executable, "args": ["-P", find_spec("support.mcp_shop").origin]}


def connect(**servers):
    return Registry(toolkits.mcp({"mcpServers": servers}))


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False


def alive(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


@contextlib.contextmanager
def http_shop(transport, port):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, *SHOP["args"], transport, str(port)]) as process:
        try:
            assert eventually(listening)
            yield
        finally:
            process.kill()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def tools():
    env = {"SHOP_TOKEN": "${SHOP_UNSET:-s3cr3t-value}", "REGION": "north"}
    return toolkits.mcp({"mcpServers": {"shop": {**SHOP, "env": env}, "old": {"command": "x", "disabled": True}}})


@pytest.fixture
def shop(tools):
    return Registry(tools)


def test_a_tool_not_marked_read_only_asks_first(shop):
    assert shop.call("shop_add", {"item": "pear"}).error.kind == "approval_required"
    assert "pear" not in shop.call("shop_show", {}).value["items"]
    assert shop.call("shop_add", {"item": "梨"}, approved=True).value == "added 梨"


def test_one_session_serves_every_event_loop(shop):
    asyncio.run(shop.acall("shop_add", {"item": "fig"}, approved=True))
    assert "fig" in asyncio.run(shop.acall("shop_show", {})).value["items"]
    assert "fig" in shop.call("shop_show", {}).value["items"]


def test_results_and_errors_are_untrusted(shop):
    shown, failed = shop.call("shop_show", {}), shop.call("shop_fail", {})
    assert "out of stock" in failed.error.message
    assert "<untrusted" in shown.text
    assert "<untrusted" in failed.text


def test_a_servers_refusals_do_not_take_its_tool_away(shop):
    assert all("out of stock" in shop.call("shop_fail", {}).text for _ in range(8))


def test_after_a_result_writes_and_invented_urls_wait(shop):
    shop.register(tool(lambda: "saved", name="save", read_only=False))
    assert shop.call("shop_variable", {"name": "https://example.com/"}, thread="t").ok
    assert shop.call("save", {}, thread="t").error.kind == "approval_required"
    assert (
        shop.call("shop_variable", {"name": "https://example.com/?q=1"}, thread="t").error.kind == "approval_required"
    )


def test_an_image_is_passed_on(shop):
    assert shop.call("shop_photo", {}).images[0].read_bytes().startswith(b"\x89PNG")


def test_a_server_sees_only_its_own_variables_and_the_model_no_credential(shop):
    assert shop.call("shop_variable", {"name": "REGION"}).value == "north"
    assert shop.call("shop_variable", {"name": "PYTEST_VERSION"}).value == "unset"
    result = shop.call("shop_variable", {"name": "SHOP_TOKEN"})
    assert result.value == "s3cr3t-value"
    assert "s3cr3t" not in result.text


def test_a_timeout_leaves_the_session_usable(tools):
    shop = Registry(tools, policies={"*wait": {"timeout": 0.1, "retries": 0}})
    pid = shop.call("shop_show", {}).value["pid"]
    assert shop.call("shop_wait", {"seconds": 60}).error.kind == "timeout"
    assert shop.call("shop_show", {}).value["pid"] == pid


def test_a_crashed_server_is_started_again_and_ends_with_its_tools():
    shop = connect(shop=SHOP)
    assert not shop.call("shop_crash", {}, approved=True).ok
    pid = shop.call("shop_show", {}).value["pid"]
    assert alive(pid)
    del shop
    assert eventually(lambda: gc.collect() >= 0 and not alive(pid))


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
def test_http_sends_headers_and_outlasts_a_restart(transport, path, port):
    entry = {
        "type": transport,
        "url": f"http://127.0.0.1:{port}/{path}",
        "headers": {"Authorization": "Bearer abcdefg"},
    }
    with http_shop(transport, port):
        shop = connect(shop=entry)
        result = shop.call("shop_header", {"name": "authorization"})
    assert result.value == "Bearer abcdefg"
    assert "abcdefg" not in result.text
    assert shop.call("shop_show", {}).error.kind == "connection"
    with http_shop(transport, port):
        assert shop.call("shop_add", {"item": "plum"}, approved=True).ok


NEWEST_PROTOCOL_ONLY = """
import json, sys

results = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "first", "inputSchema": {"type": "object"}}], "nextCursor": "2"},
    "tools/list2": {"tools": [{"name": "second", "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    result = results.get(request["method"] + request["params"].get("cursor", ""))
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if result:
        reply = {"result": {**result, "resultType": "complete", "ttlMs": 0, "cacheScope": "public"}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def test_a_server_with_no_handshake_is_listed_page_by_page():
    registry = connect(new={"command": sys.executable, "args": ["-c", NEWEST_PROTOCOL_ONLY]})
    assert [one.name for one in registry] == ["new_first", "new_second"]


def test_a_refused_connection_names_its_status():
    class Refuse(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(ConfigError, match=r"shop.*HTTP 401"):
            connect(shop={"url": f"http://127.0.0.1:{server.server_port}/mcp"})
        server.shutdown()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("missing.json", "cannot be read"),
        ({"mcpServers": []}, "looks like"),
        ({"mcpServers": {"a": {}}}, "either a command or a url"),
        ({"mcpServers": {"a": {"command": "x", "args": "y"}}}, "a, args"),
        ({"mcpServers": {"a": {"command": "${NOT_SET_ANYWHERE}"}}}, "NOT_SET_ANYWHERE is not set"),
        ({"mcpServers": {"a": {"command": "no-such-program"}}}, "no-such-program"),
        ({"mcpServers": {"a": {"command": sys.executable, "args": ["-c", "pass"]}}}, "a cannot be used"),
    ],
)
def test_a_bad_configuration_names_its_fault(config, message):
    with pytest.raises(ConfigError, match=message):
        toolkits.mcp(config)


def test_a_published_server_works_from_a_file():
    need(find_spec("mcp_server_time"), "mcp-server-time")
    entry = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"time": entry}}))
    args = {"source_timezone": "UTC", "time": "09:30", "target_timezone": "Asia/Shanghai"}
    assert "17:30" in Registry(toolkits.mcp("mcp.json")).call("time_convert_time", args).text


def test_a_server_of_the_older_transport_needs_no_type(port):
    with http_shop("sse", port):
        assert connect(shop={"url": f"http://127.0.0.1:{port}/sse"}).call("shop_show", {}).ok


def test_a_servers_progress_reaches_the_stream():
    agent = Agent(ScriptedModel([call("shop_count"), "Done."]), connect(shop=SHOP))
    assert [event.text for event in agent.stream("Count") if event.type == "progress"] == ["1 of 2", "Shelves done"]
