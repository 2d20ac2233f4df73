"""Sentence encoders that run in this process, with their vectors cached on disk."""

import atexit
import hashlib
import logging
import sqlite3
import threading
from abc import abstractmethod
from contextlib import closing
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from toolrig.tools.environment import extra
from toolrig.tools.search.lexical import Scores
from toolrig.tools.util.forks import PerProcess

MAX_TOKENS = 256
BATCH = 16

logger = logging.getLogger("toolrig")
# A background thread that is inside onnxruntime as Python exits aborts the process, so the exit waits for its batch.
_busy = PerProcess(threading.RLock)
atexit.register(lambda: _busy.get().acquire())


class Encoder(Embeddings):
    """A text's vector is the mean of its tokens' vectors."""

    def __init__(self, weights: Path, tokenizer: Path) -> None:
        with extra("search"):
            from tokenizers import Tokenizer, Truncation

        editable = Tokenizer.from_file(tokenizer)
        editable.padding, editable.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = editable.compile()
        self._version = repr([(path.resolve(), path.stat().st_mtime_ns) for path in (weights, tokenizer)])

    @abstractmethod
    def _states(self, texts: list[list[int]]) -> list[Scores]:
        """Each text's token vectors."""

    def _vectors(self, texts: list[str]) -> list[Scores]:
        states = self._states([list(self._tokenizer.encode(text).ids) for text in texts])
        return [one.reshape(-1, one.shape[-1]).mean(axis=0, dtype=np.float32) for one in states]

    def embed_query(self, text: str) -> list[float]:
        vector: list[float] = self._vectors([text])[0].tolist()
        return vector

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        from huggingface_hub import cached_assets_path

        batches = [texts[start : start + BATCH] for start in range(0, len(texts), BATCH)]
        try:
            with closing(sqlite3.connect(cached_assets_path("toolrig") / "vectors.db", isolation_level=None)) as disk:
                disk.execute("PRAGMA journal_mode = WAL")
                disk.execute("PRAGMA synchronous = NORMAL")
                disk.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
                return [vector for batch in batches for vector in self._embed_once(batch, disk)]
        except (OSError, sqlite3.Error) as error:
            logger.warning("Tools' vectors cannot be cached on disk: %s", error)
            return [vector.tolist() for batch in batches for vector in self._batch(batch)]

    def _batch(self, texts: list[str]) -> list[Scores]:
        with _busy.get():
            return self._vectors(texts)

    def _embed_once(self, texts: list[str], disk: sqlite3.Connection) -> list[list[float]]:
        keys = {text: hashlib.sha256((self._version + text).encode()).digest() for text in texts}
        saved = dict(
            disk.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(keys))})", [*keys.values()])
        )
        if new := [text for text, key in keys.items() if key not in saved]:
            rows = {keys[text]: vector.tobytes() for text, vector in zip(new, self._batch(new), strict=True)}
            disk.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows.items())
            saved |= rows
        return [np.frombuffer(saved[keys[text]], np.float32).tolist() for text in texts]


class OnnxEncoder(Encoder):
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        with extra("search"):
            import onnxruntime

        super().__init__(weights, tokenizer)
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # A session has threads of its own.
        self._session = PerProcess(lambda: onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"]))
        self._inputs = [given.name for given in self._session.get().get_inputs()]

    def _states(self, texts: list[list[int]]) -> list[Scores]:
        # One text at a time: a quantised model scales by the batch, so a vector would depend on its neighbours.
        return [self._run(np.array([ids], np.int64)) for ids in texts]

    def _run(self, ids: NDArray[np.int64]) -> Scores:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states: Scores = self._session.get().run(None, {name: inputs[name] for name in self._inputs})[0]
        return states


class BertEncoder(Encoder):
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        with extra("search"):
            from toolrig.tools.search.bert import Bert

        super().__init__(weights, tokenizer)
        self._bert = Bert(weights)

    def _states(self, texts: list[list[int]]) -> list[Scores]:
        return self._bert.states(texts)
