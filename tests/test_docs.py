"""The manual's examples run, its links lead somewhere, and its table of policies is true."""

import re
import runpy
import subprocess
import sys
import tomllib
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from support.tavily import TavilyServer, hit
from toolrig import toolkits

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def program(page):
    """The page's examples as one script, in which each line keeps its number."""
    lines = page.read_text(encoding="utf-8").split("\n")
    script = [""] * len(lines)
    for token in tokens(page):
        if token.type == "fence" and token.info.strip() == "python":
            start, code = token.map[0], token.content.split("\n")
            if not re.fullmatch(r"<!-- not run: \S.* -->", lines[start - 1].strip()):
                script[start + 1 : start + 1 + len(code)] = code
    return "\n".join(script)


@pytest.fixture
def services(endpoint, monkeypatch):
    """Every model provider, and the one service that answers with no key, on loopback."""
    endpoint.respond = "This is the model's answer."
    presets = tomllib.loads((ROOT / "graph/models/presets.toml").read_text(encoding="utf-8"))["providers"].values()
    urls = [preset["urls"][0] for preset in presets if "urls" in preset]
    for name in [*urls, "ANTHROPIC_BASE_URL", "AWS_ENDPOINT_URL"]:
        monkeypatch.setenv(name, endpoint.url)
    for name in [preset["keys"][0] for preset in presets if "keys" in preset]:
        monkeypatch.setenv(name, "test-key")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with TavilyServer([hit("https://example.com/")]) as tavily:
        monkeypatch.setenv("TAVILY_BASE_URL", tavily.url)
        yield


@pytest.mark.integration
@pytest.mark.parametrize("page", [page for page in PAGES if program(page).strip()], ids=lambda page: page.name)
def test_a_pages_examples_run_from_top_to_bottom(page, services, tmp_path_factory):
    script = tmp_path_factory.mktemp("page") / f"{page.name}.py"
    script.write_text(program(page), encoding="utf-8")
    command = [sys.executable, "-X", "utf8", script]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", timeout=200)
    assert done.returncode == 0, done.stderr
    for shown in re.findall(r"<!-- printed -->\n```text\n(.*?)```", page.read_text(encoding="utf-8"), re.S):
        assert shown in done.stdout


@pytest.mark.integration
def test_the_api_reference_is_current():
    written = runpy.run_path(ROOT / "docs/make_api.py")["render"]()
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == written, "Run: python docs/make_api.py"


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    counts = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {*counts, *(f"{name}-{number}" for name, count in counts.items() for number in range(1, count))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_relative_links_resolve(page):
    def resolves(link):
        target = page.parent / unquote(link.path) if link.path else page
        if link.fragment and target.suffix == ".md" and target.exists():
            return unquote(link.fragment) in anchors(target)
        return target.exists()

    inline = [child.attrs for token in tokens(page) for child in token.children or ()]
    links = [urlsplit(url) for attrs in inline if (url := attrs.get("href") or attrs.get("src"))]
    assert [link.geturl() for link in links if not link.scheme and not resolves(link)] == []


def documented(tool):
    """The policy in the words of the table."""
    policy = tool.policy
    if policy.requires_confirmation is True:
        asks = "always"
    elif callable(policy.requires_confirmation):
        asks = "sometimes"
    elif policy.requires_confirmation is False or (policy.read_only and not policy.fetches):
        asks = "never"
    else:
        asks = "for a new URL" if policy.read_only else "after outside text"
    return ["reads" if policy.read_only else "writes", asks, "yes" if policy.untrusted else "no"]


@pytest.mark.integration
def test_the_table_of_toolkits_gives_every_tools_real_policy():
    nowhere = "http://127.0.0.1:9"
    shop = {"command": sys.executable, "args": ["-P", find_spec("support.mcp_shop").origin]}
    arguments = {
        "database": {"url": "sqlite:///shop.db", "allow_writes": True},
        "email": {"smtp_host": "127.0.0.1", "sender": "agent@example.com"},
        "http_api": {"base_url": nowhere},
        "mcp": {"config": {"mcpServers": {"shop": shop}}},
        "slack": {"token": "test-token", "base_url": nowhere},
        "telegram": {"token": "1:test-token", "base_url": nowhere},
    }
    built = {name: getattr(toolkits, name)(**arguments.get(name, {})) for name in toolkits.__all__}
    remote = {tool.name: tool for tool in built.pop("mcp")}
    real = {(name, f"`{tool.name}`"): tool for name, tools in built.items() for tool in tools}
    real["code", "`run_python`, bubblewrap or E2B"] = toolkits.code("bubblewrap")[0]
    real["code", "`run_python`, with a folder"] = toolkits.code("bubblewrap", folder=".")[0]
    real["mcp", "One marked read-only"], real["mcp", "Any other"] = remote["show"], remote["add"]

    text = (ROOT / "docs/toolkits.md").read_text(encoding="utf-8")
    rows = [[name, *rest.split(" | ")] for name, rest in re.findall(r"^\| \[(\w+)\]\S+ \| (.*?) \|$", text, re.M)]
    assert {(row[0], row[1]): row[2:5] for row in rows} == {key: documented(tool) for key, tool in real.items()}
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    assert {name for row in rows for name in re.findall("`(.*?)`", row[5])} <= extras.keys()
