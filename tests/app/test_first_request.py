# ruff: noqa: F811
import json

import pytest

from support.cli import cli  # noqa: F401


@pytest.mark.parametrize("request_", ["Analyse the sales trend.", "分析销售趋势。"])
def test_the_command_lines_first_request_is_under_7000_characters(request_, cli, endpoint):
    endpoint.say("Which file?")
    assert cli("run", request_, "--model", "deepseek-flash").code == 0
    assert {"analyse_data", "ask_user", "read_result", "run_plan"} <= set(endpoint.tool_names())
    assert len(json.dumps(endpoint.requests[0], ensure_ascii=False, separators=(",", ":"))) < 7000
