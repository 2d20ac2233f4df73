"""Cancelling and pruning, with processes that are killed or that race."""

import json
import sys
from pathlib import Path

import pytest

from support.cli import process
from support.killing import effects
from toolrig import Agent
from toolrig.testing import ScriptedModel

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")]

WHOLE, ANEW = "Old one New two", "New one"


def in_processes(function, *args):
    command = [sys.executable, "-m", "support.stopping", function, json.dumps(args)]
    ran = process(command, cwd=Path(__file__).parents[1], timeout=None)
    assert ran.code == 0, ran.err
    return ran.json


@pytest.mark.timeout(900)
@pytest.mark.parametrize("mode", ["plain", "sub-agent"])
def test_sigkill_at_every_boundary_of_a_cancelled_run_repeats_no_effect(mode, store, tmp_path):
    log = str(tmp_path / "effects")
    threads = in_processes("kill_cancelled_runs", store, log, mode)
    assert len(threads) > 60
    assert {tuple(order for order, _ in effects(log, thread)) for thread in threads} == {("a", "b")}


def test_cancelling_at_random_cuts_no_write_and_repeats_none(store, tmp_path):
    assert in_processes("cancel_at_random", store, str(tmp_path / "effects"), 40) > 1
    assert (tmp_path / "effects").read_text().split() == [f"{order}{half}" for order in range(40) for half in "ab"]


def test_a_prune_that_is_killed_leaves_a_thread_whole_or_gone(store):
    assert set(in_processes("kill_prunes", store)) == {WHOLE, ANEW}


def test_a_message_that_races_with_prunes_is_never_lost(store):
    assert set(in_processes("race_prunes", store, 20)) <= {WHOLE, ANEW}


SCRIPT = """
import asyncio, pathlib
from toolrig import Agent
from toolrig.testing import ScriptedModel, call
from toolrig.tools.threads import session

async def ship():
    await asyncio.sleep(0.5)
    return await asyncio.to_thread(pathlib.Path("shipped").write_text, "yes")

session.LINGER_SECONDS = 0
for event in Agent(ScriptedModel([call("ship")]), [ship]).stream("Go", thread="t"):
    break
"""


def test_a_process_that_ends_lets_its_write_finish_and_records_it():
    ran = process([sys.executable, "-c", SCRIPT])
    assert (ran.code, ran.err, Path("shipped").read_text()) == (0, "", "yes")
    assert Agent(ScriptedModel()).get_run("t").calls[0].value == 3
