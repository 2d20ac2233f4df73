import json

import pytest

from toolrig.tools.environment import install_command


@pytest.mark.parametrize(
    ("record", "command"),
    [
        ({"url": "file:///a/t.whl", "archive_info": {}}, 'pip install "toolrig[pdf] @ file:///a/t.whl"'),
        ({"url": "file:///my%20clone", "dir_info": {"editable": True}}, 'pip install -e "/my clone[pdf]"'),
        (
            {"url": "https://example.com/t.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            'pip install "toolrig[pdf] @ git+https://example.com/t.git@abc"',
        ),
        ({}, 'pip install ".[pdf]", in your clone of Toolrig'),
    ],
)
def test_a_missing_extra_is_installed_from_where_toolrig_came(record, command, tmp_path, monkeypatch):
    (installed := tmp_path / "toolrig-0.1.dist-info").mkdir()
    (installed / "direct_url.json").write_text(json.dumps(record))
    monkeypatch.syspath_prepend(tmp_path)
    assert install_command("pdf") == command
