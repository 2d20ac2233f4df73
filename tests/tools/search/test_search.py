import os
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings

from toolrig import ConfigError, Registry, tool_from_schema

ENGLISH = {
    "getWeatherForecast": "Temperature and precipitation for the coming days.",
    "stock_price": "The latest quote of a listed company's shares.",
    "book_table": "Reserve a table at a restaurant.",
    "translate_text": "Translate text into another language.",
}
CHINESE = {
    "tianqi": "查询城市的天气预报",
    "gupiao": "查询股票的最新价格",
    "kuaidi": "跟踪快递包裹的物流",
    "fapiao": "用 PDF 开具发票",
}


def define(name, description, properties=None, **options):
    definition = {"name": name, "description": description, "parameters": {"properties": properties or {}}}
    return tool_from_schema(definition, lambda **args: args, read_only=True, **options)


def catalogue(descriptions, embeddings=False):
    return Registry([define(*entry) for entry in descriptions.items()], embeddings=embeddings)


def names(registry, query, **options):
    return [tool.name for tool in registry.search(query, **options)]


class Topics(Embeddings):
    """One dimension for each topic."""

    def __init__(self):
        self.embedded, self.down = [], False

    def embed_query(self, text):
        if self.down:
            raise ConnectionError("no route")
        topics = [("umbrella", "precipitation"), ("hungry", "restaurant"), ("invest", "shares"), ("French", "language")]
        return [float(any(word in text for word in topic)) for topic in topics]

    def embed_documents(self, texts):
        self.embedded += texts
        return [self.embed_query(text) for text in texts]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("weather in Oslo", "getWeatherForecast"),
        ("reserving restaurants", "book_table"),
        ("明天天气怎么样", "tianqi"),
        ("我的快递到哪了", "kuaidi"),
        ("要一份ＰＤＦ", "fapiao"),
    ],
)
def test_words_match_across_inflection_case_width_and_script(query, best):
    assert names(catalogue(ENGLISH | CHINESE), query)[0] == best


def test_nested_parameters_and_choices_are_searched():
    rows = {"type": "array", "items": {"properties": {"unit": {"enum": ["furlong"], "description": "Racing distance"}}}}
    registry = Registry([define("convert", "Convert.", {"rows": rows}), define("other", "Else.")], embeddings=False)
    assert names(registry, "furlongs") == names(registry, "racing") == names(registry, "unit") == ["convert"]


@pytest.mark.parametrize("query", ["", "  ", "the of", "zebra", "?!"])
def test_a_query_that_shares_no_word_finds_nothing(query):
    assert names(catalogue(ENGLISH), query) == []


def test_keywords_find_a_tool_and_are_not_sent_to_the_model():
    registry = Registry([define("other", "Else."), define("pay", "Pay.", keywords="invoice 付款")], embeddings=False)
    assert names(registry, "invoices") == names(registry, "我要付款") == ["pay"]
    assert "invoice" not in str(registry.definitions())


def test_a_tools_exact_name_ranks_it_first():
    assert names(catalogue({"list_users": "List users, user by user.", "user": "Who am I?"}), "user")[0] == "user"


def test_filters_apply_before_the_limit():
    tools = [define(f"report_{n}", "Sales report.", category="sales") for n in range(10)]
    registry = Registry([*tools, define("leave", "A long report on staff leave.", category="hr")], embeddings=False)
    assert names(registry, "sales report", limit=1, category="hr") == ["leave"]
    assert names(registry, "sales report", limit=3) == ["report_0", "report_1", "report_2"]


def test_any_langchain_embeddings_find_by_meaning_and_embed_each_tool_once():
    model = Topics()
    registry = catalogue(ENGLISH, model)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda query: names(registry, query)[0], ["umbrella?", "I'm hungry"] * 4)
    assert list(found) == ["getWeatherForecast", "book_table"] * 4
    registry.register(define("ping", "Check a host."))
    assert names(registry, "check a host")[0] == "ping"
    assert len(model.embedded) == len(ENGLISH) + 1


def test_an_outage_of_the_embedding_service_leaves_the_words(caplog):
    model = Topics()
    model.down = True
    registry = catalogue(ENGLISH, model)
    assert names(registry, "weather") == ["getWeatherForecast"]
    assert "no route" in caplog.text
    model.down = False
    assert names(registry, "umbrella")[0] == "getWeatherForecast"


def test_a_model_that_cannot_read_chinese_never_lowers_a_chinese_match():
    words, noisy = (catalogue(ENGLISH | CHINESE, model) for model in (False, DeterministicFakeEmbedding(size=8)))
    pieces = ["查询", "天气", "价格", "包裹", "PDF", "table", "latest", "text"]
    seeded = random.Random(0)
    for _ in range(100):
        query = " ".join(seeded.sample(pieces, 2))
        fused = names(noisy, query, limit=3)
        assert len(set(fused)) == 3
        for place, name in enumerate(names(words, query, limit=3)):
            if name in CHINESE or not query.isascii():
                assert name in fused[: place + 1]


def test_the_setting_turns_the_model_off(monkeypatch):
    monkeypatch.setenv("TOOLRIG_EMBEDDINGS", "off")
    assert names(catalogue(ENGLISH, None), "umbrella") == []


def test_a_named_model_that_cannot_be_loaded_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match=r"none of onnx/model_quantized\.onnx"):
        names(catalogue(ENGLISH, str(tmp_path)), "weather")


SEARCH_TWICE = """
import logging
from toolrig import Registry, tool_from_schema

logging.basicConfig()

for _ in range(2):
    definitions = {"forecast": "Temperature and precipitation.", "stock_price": "A company's shares."}
    tools = [tool_from_schema({"name": name, "description": text}, dict) for name, text in definitions.items()]
    print(*[tool.name for tool in Registry(tools).search("shares")])
"""


@pytest.mark.integration
def test_a_hub_that_never_answers_leaves_search_lexical_with_one_warning(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        environment = os.environ | settings | {"TOOLRIG_EMBEDDINGS": ""}
        done = subprocess.run([sys.executable, "-c", SEARCH_TWICE], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["stock_price"] * 2
    assert done.stderr.count("HF_ENDPOINT") == 1
