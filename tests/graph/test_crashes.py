import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.killing import effects

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")]


def in_processes(function, *args):
    command = [sys.executable, "-m", "support.killing", function, json.dumps(args)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "mode",
    ["plain", "confirm", "idempotent", "sub-agent", "undo", "Middleware", "ToolNode", "deferred", "deferred sub-agent"],
)
def test_sigkill_at_every_boundary_repeats_no_effect_and_loses_no_thread(mode, store, tmp_path):
    log = str(tmp_path / "effects")
    threads = in_processes("kill_at_every_point", store, log, mode)
    assert len(threads) > 40
    made = [effects(log, thread) for thread in threads]
    if mode == "idempotent":
        assert any(len(payments) == 3 for payments in made)
        made = [list(dict.fromkeys(map(tuple, payments))) for payments in made]  # a repeat has the same key
    left_to_a_person = {("a",)} if mode == "undo" else set()  # a write that stays in doubt is not undone
    assert {tuple(order for order, _ in payments) for payments in made} == {("a", "b"), *left_to_a_person}


def test_processes_that_race_with_one_approval_pay_once(store, tmp_path):
    log = str(tmp_path / "effects")
    assert in_processes("race", store, log, 6, 3) == [1] * 6
    assert [len(effects(log, f"t{n}")) for n in range(6)] == [1] * 6


@pytest.mark.parametrize("mode", ["sub-agent", "Middleware", "ToolNode"])
def test_a_race_pays_once_through_other_ways_in_too(mode, store, tmp_path):
    log = str(tmp_path / "effects")
    assert all(in_processes("race", store, log, 4, 3, mode))
    assert [len(effects(log, f"t{n}")) for n in range(4)] == [1] * 4


def test_a_deferred_call_is_paid_once_or_withdrawn_whoever_comes_first(store, tmp_path):
    log = str(tmp_path / "effects")
    for number, winners in enumerate(in_processes("race_to_decide", store, log, 6)):
        paid = [order for order, _ in effects(log, f"t{number}")]
        assert (winners, paid) in [(["approve", "write"], ["a"]), (["withdraw", "write"], [])]
