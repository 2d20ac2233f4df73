import asyncio
import os
import subprocess
import sys
import threading
import time

import httpx
import pytest

from toolrig import (
    Agent,
    Registry,
    ToolArgumentError,
    ToolNotFoundError,
    ToolPermissionError,
    ToolRateLimitError,
    User,
    tool,
)
from toolrig.testing import ScriptedModel, call
from toolrig.tools.pipeline import limiters as limits


def failing(*errors, **options):
    """A tool that raises each error in turn, then answers. Also gives the times of its attempts."""
    times = []

    def flaky():
        times.append(time.monotonic())
        if len(times) <= len(errors):
            raise errors[len(times) - 1]
        return "fine"

    return Registry([tool(flaky, **options)]), times


def status_error(status, **headers):
    request = httpx.Request("GET", "http://127.0.0.1/")
    return httpx.HTTPStatusError("no", request=request, response=httpx.Response(status, headers=headers))


@pytest.mark.parametrize(
    ("error", "kind", "advice"),
    [
        (ToolNotFoundError("no order 9", hint="List the orders."), "not_found", "List the orders."),
        (ToolArgumentError("bad date"), "argument", "Mend the call"),
        (ToolPermissionError("no"), "permission", "will not help"),
        (ToolRateLimitError("slow down", retry_after=600), "rate_limit", "in 600 s"),
        (KeyError("x"), "execution", "will not help"),
        (SystemExit(2), "execution", "SystemExit"),
        (StopIteration(), "execution", "StopIteration"),
        (status_error(404), "not_found", "will not help"),
    ],
)
def test_the_model_reads_what_failed_and_what_to_do(error, kind, advice):
    registry, times = failing(error, read_only=True)
    result = registry.call("flaky")
    assert (result.ok, result.error.kind, len(times)) == (False, kind, 1)
    assert advice in result.text


@pytest.mark.parametrize("error", [SystemExit(1), asyncio.CancelledError(), KeyboardInterrupt()])
def test_an_async_tool_cannot_take_the_run_down(error):
    async def rogue():
        raise error

    run = Agent(ScriptedModel([call("rogue"), "ok"]), [rogue]).run("hi")
    assert (run.answer, run.calls[0].ok) == ("ok", False)


@pytest.mark.parametrize(
    ("value", "ok"),
    [
        ({"error": True, "message": "m"}, False),
        ({"status": "error"}, False),
        ({"error": "no such order"}, False),
        ({"error": False, "rows": []}, True),
        ({"error": 0.05}, True),
        ({"error": None}, True),
    ],
)
def test_a_returned_error_counts_as_a_failure(value, ok):
    assert Registry([tool(lambda: value, name="t")]).call("t").ok is ok


@pytest.mark.parametrize("error", [ConnectionError(), TimeoutError(), httpx.ReadError("x"), status_error(503)])
@pytest.mark.parametrize(
    ("options", "attempts"), [({"read_only": True}, 2), ({"idempotent": True}, 2), ({}, 1), ({"read_only": False}, 1)]
)
def test_only_repeatable_tools_are_retried(error, options, attempts):
    registry, times = failing(error, **options)
    result = registry.call("flaky")
    assert (len(times), result.attempts, result.ok) == (attempts, attempts, attempts == 2)
    assert result.ok or "may have happened" in result.text


def test_retries_back_off_honour_retry_after_and_end():
    registry, times = failing(status_error(429, **{"retry-after": "0.6"}), *[ConnectionError()] * 5, read_only=True)
    assert registry.call("flaky").error.kind == "connection"
    assert len(times) == 3
    assert times[1] - times[0] >= 0.6
    assert times[2] - times[1] >= 0.3


def test_a_tool_that_keeps_failing_trips_its_breaker_and_recovers(monkeypatch):
    monkeypatch.setattr(limits, "OPEN_SECONDS", 0.5)
    registry, times = failing(*[RuntimeError("down")] * 5, read_only=True)
    results = [registry.call("flaky") for _ in range(7)]
    assert len(times) == 5
    assert "circuit breaker" in results[-1].text
    time.sleep(0.6)
    assert registry.call("flaky").ok


def test_bad_input_does_not_trip_the_breaker():
    registry, times = failing(*[ValueError("bad"), ToolArgumentError("bad")] * 5)
    assert [registry.call("flaky").ok for _ in range(11)][-1]
    assert len(times) == 11


def test_stuck_tools_time_out_and_starve_nobody():
    release = threading.Event()
    registry = Registry([tool(release.wait, name="stuck", read_only=True, timeout=0.05), tool(lambda: 1, name="quick")])

    async def many():
        return await asyncio.gather(*(registry.acall("stuck") for _ in range(80)))

    try:
        assert {result.error.kind for result in asyncio.run(many())} == {"timeout"}
        assert registry.call("quick").ok
    finally:
        release.set()


def test_a_tool_that_ignores_cancellation_still_times_out():
    finished = []

    async def stubborn():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            await asyncio.sleep(5)
            finished.append(1)

    assert Registry([tool(stubborn, timeout=0.05)]).call("stubborn").error.kind == "timeout"
    assert not finished


@pytest.mark.integration
def test_a_stuck_tool_does_not_block_exit():
    code = """import time, toolrig
stuck = toolrig.tool(lambda: time.sleep(600), name="stuck", timeout=0.1)
print(toolrig.Registry([stuck]).call("stuck").error.kind)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("timeout\n", "")


@pytest.mark.integration
def test_isolation_kills_a_function_that_cannot_be_imported(tmp_path):
    cell = {"__name__": "__main__", "os": os, "marker": tmp_path / "pid"}
    exec(
        "def spin(go: bool):\n print('noise')\n marker.write_text(str(os.getpid()))\n while go: pass\n return {1}", cell
    )
    registry = Registry([tool(cell["spin"], isolate=True, timeout=1, read_only=True)])
    assert registry.call("spin", {"go": False}).value == {1}
    assert registry.call("spin", {"go": True}).error.kind == "timeout"
    time.sleep(0.5)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.integration
def test_an_isolated_tool_keeps_its_typed_error_and_survives_a_crash():
    def die(hard: bool):
        if hard:
            os._exit(3)
        raise ToolNotFoundError("gone", hint="Look again.")

    registry = Registry([tool(die, isolate=True)])
    assert registry.call("die", {"hard": False}).error.hint == "Look again."
    assert "died" in registry.call("die", {"hard": True}).text


def test_a_rate_limit_refuses_with_the_time_to_wait():
    registry, times = failing(rate_limit="2/minute")
    results = [registry.call("flaky") for _ in range(3)]
    assert (len(times), results[2].error.kind) == (2, "rate_limit")
    assert 0 < results[2].error.retry_after <= 60


def test_a_short_wait_for_the_rate_limit_is_taken():
    registry, times = failing(rate_limit="2/second")
    assert all(registry.call("flaky").ok for _ in range(3))
    assert times[2] - times[0] > 0.9


def test_a_concurrency_limit_holds_across_event_loops():
    inside, most = [], []

    def work():
        inside.append(1)
        most.append(len(inside))
        time.sleep(0.05)
        inside.pop()

    registry = Registry([tool(work, read_only=True, max_concurrency=2)])
    threads = [threading.Thread(target=lambda: asyncio.run(registry.acall("work"))) for _ in range(8)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert (len(most), max(most)) == (8, 2)


def test_a_tool_that_the_user_may_not_use_is_neither_shown_nor_run():
    ran = []
    tools = [
        tool(lambda: ran.append("wipe"), name="wipe", permissions={"admin"}),
        tool(lambda owner: ran.append(owner), name="look", permissions=lambda user, args: args["owner"] == user.id),
    ]
    script = [[call("wipe"), call("look", owner="u1"), call("look", owner="u2"), call("wip")], "ok"]
    for user, shown, allowed in [(None, [], []), (User("u1"), ["look", "run_plan", "read_result"], ["u1"])]:
        model = ScriptedModel(script)
        run = Agent(model, tools).run("hi", user=user)
        assert [one["function"]["name"] for one in model.requests[0]["tools"]] == shown
        assert ran == allowed
        assert "wipe" not in run.calls[-1].text
    assert Registry(tools).call("wipe", user=User("root", {"admin"})).ok


def test_a_permission_function_that_fails_refuses():
    guarded = tool(lambda: 1, name="t", permissions=lambda user, args: args["missing"])
    assert Registry([guarded]).call("t", user=User("u")).error.kind == "permission"
