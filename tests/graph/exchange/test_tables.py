from pathlib import Path

import pytest

from toolrig import Agent, tool, toolkits
from toolrig.testing import ScriptedModel, call


def sent_for(tools, request, answer="Done."):
    seen = []
    model = ScriptedModel([request, lambda messages: seen.append(messages[-1].text) or answer, answer])
    run = Agent(model, tools=tools).run("Look at sales.csv")
    return seen[0], run


def test_a_model_reads_a_query_as_lines_and_everything_else_keeps_the_json():
    Path("sales.csv").write_text("region,amount\nEast,1200.50\nWest,830.25\nTotal,2030.75\n")
    text, run = sent_for(toolkits.data(), call("query_data", sql="FROM 'sales.csv'"), "East 1,200.50, West 977.10.")
    assert '>\nregion|amount\nEast|1200.50\nWest|830.25\n\n{"notes":["sales.csv: 1 row set aside' in text
    assert text.startswith("<untrusted-") and text.endswith(">")
    assert run.calls[0].data["rows"] == [["East", "1200.50"], ["West", "830.25"]]
    assert run.unsupported == ["977.10"]


def test_cells_that_could_be_misread_are_quoted():
    cells = [None, "null", "", " a", "a|b", "a\nb", '"a', 'a"b', True, 3, [1, 2], "华东"]
    table = tool(lambda: {"columns": ["x"], "rows": [[cell] for cell in cells]}, name="table", read_only=True)
    lines = ["x", "null", '"null"', '""', '" a"', '"a|b"', r'"a\nb"', r'"\"a"', 'a"b', "true", "3", "[1,2]", "华东"]
    assert sent_for([table], call("table"))[0].split("\n") == lines


@pytest.mark.parametrize("rows", [[], 5, [[1, 2]], [1], [[n] for n in range(5000)]])
def test_what_is_no_whole_table_stays_json(rows):
    table = tool(lambda: {"columns": ["x"], "rows": rows}, name="table", read_only=True)
    assert sent_for([table], call("table"))[0].startswith('{"columns":["x"],"rows":')
