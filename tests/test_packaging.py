import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import need

ROOT = Path(__file__).parents[1]
FOLDERS = {"app": "toolrig", "graph": "toolrig/graph", "prompts": "toolrig/prompts", "tools": "toolrig/tools"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the sources, so that building leaves nothing in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", out, source)
    return next(out.glob("*.whl"))


@pytest.mark.integration
def test_the_wheel_holds_every_module_and_data_file(source, wheel):
    files = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == files


@pytest.mark.integration
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_core_install_runs_the_demo_beside_a_users_own_tools_module(origin, source, wheel, tmp_path):
    if origin == "git":
        git = need(shutil.which("git"), "git"), "-c", "user.name=test", "-c", "user.email=test@example.com"
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            run(*git, *command, cwd=source)
    run(find_uv_bin(), "venv", "--python", sys.executable, "env")
    run(find_uv_bin(), "pip", "install", "--python", "env", wheel if origin == "wheel" else f"git+{source.as_uri()}")
    Path("tools.py").write_text("raise RuntimeError('the wrong tools')")
    python = tmp_path / "env" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    output = subprocess.run([python, "-m", "toolrig", "demo"], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    assert "script" in output.stdout + output.stderr
    assert f"toolrig[reports] @ {'git+' * (origin == 'git')}file://" in output.stdout + output.stderr


def test_no_lower_layer_imports_from_the_app():
    """import-linter checks the layers by name, but cannot name the app, which is the root package itself."""
    lower = ("toolrig.graph", "toolrig.tools", "toolrig.prompts")
    for path in (path for folder in ("graph", "tools", "prompts") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, path
                assert not node.module.startswith("toolrig") or node.module.startswith(lower), path
