import multiprocessing
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from support import need
from toolrig import ConfigError, Registry, tool_from_schema
from toolrig.tools.search import embeddings, meaning

TOOLS = {
    "forecast": "Temperature and precipitation for the coming days.",
    "stock_price": "The latest quote of a listed company's shares.",
    "book_table": "Reserve a table at a restaurant.",
    "kuaidi": "跟踪快递包裹的物流",
}
CHINESE = {"tianqi": "查询气象预报", "canting": "预订餐厅", "yinyue": "播放音乐", "gupiao": "查询股票价格"}


def best(query, catalogue=TOOLS):
    tools = [tool_from_schema({"name": name, "description": text}, dict) for name, text in catalogue.items()]
    return Registry(tools, embeddings=True).search(query)[0].name


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path)
    try:
        best("anything")
        best("随便什么")
    except ConfigError as error:
        need(False, str(error))
    return tmp_path


def test_the_default_model_finds_by_meaning():
    assert best("will it rain tomorrow") == "forecast"
    assert best("somewhere to have dinner") == "book_table"
    assert best("我的快递到哪了") == "kuaidi"


def test_chinese_is_found_by_meaning_in_the_query_the_tools_or_both():
    assert best("明天会下雨吗", CHINESE) == "tianqi"
    assert best("明天会下雨吗") == "forecast"
    assert best("put on some jazz", CHINESE) == "yinyue"


def test_a_search_in_english_never_loads_the_multilingual_model(monkeypatch):
    asked = []
    monkeypatch.setattr(meaning, "load", lambda source: asked.append(source) or embeddings.load(source))
    assert best("will it rain in 北京 tomorrow") == "forecast"
    assert asked == [embeddings.ENGLISH]


def test_a_texts_vector_does_not_depend_on_its_neighbours():
    model, texts = embeddings.load(embeddings.MULTILINGUAL), ["下雨", "", "Reserve a table. " * 200, "下雨"]
    assert np.allclose(model.embed_documents(texts), [model.embed_query(text) for text in texts], atol=1e-4)


@pytest.mark.integration
def test_words_serve_while_a_large_catalogue_is_read_and_the_process_still_exits_cleanly(tmp_path):
    program = """
from toolrig import Registry, tool_from_schema
from toolrig.tools.search import meaning

meaning.PATIENCE_SECONDS = 2
registry = Registry(tool_from_schema({"name": f"t{n}", "description": f"Ledger {n}. " * 80}, dict) for n in range(3000))
print(*(registry.search(query)[0].name for query in ("ledger 17", "ledger 18")))
"""
    settings = os.environ | {"TOOLRIG_EMBEDDINGS": "", "HF_ASSETS_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("words only until")) == (0, "t17 t18\n", 1)


def test_a_new_tools_vector_is_kept_on_disk(cache, monkeypatch):
    monkeypatch.setitem(TOOLS, "play_song", "Play music.")
    assert best("put on some jazz") == "play_song"
    with closing(sqlite3.connect(next(cache.rglob("vectors.db")))) as disk:
        assert disk.execute("SELECT count(*) FROM vectors").fetchone()[0] >= 1


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_searches_by_meaning_too():
    assert best("will it rain?") == "forecast"
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit({best("somewhere to eat dinner"), best("找个地方吃晚饭")} != {"book_table"})
    )
    child.start()
    child.join(60)
    child.kill()
    assert (child.exitcode, best("somewhere to eat dinner")) == (0, "book_table")
