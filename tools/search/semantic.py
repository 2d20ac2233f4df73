"""How close texts are to a query in meaning, by any LangChain embedding model."""

import threading
import weakref
from collections.abc import Mapping, Sequence

import numpy as np
from langchain_core.embeddings import Embeddings

from toolrig.tools.search.lexical import Scores
from toolrig.tools.util.forks import PerProcess

# Hosted models refuse long inputs, and small ones read no further.
MAX_CHARACTERS = 2000

# The two halves of a pair mean the same and share no character, so only a model that reads Chinese can match them.
_PARAPHRASES = {
    "明天会下雨吗": "查询气象预报",
    "我饿了想吃饭": "推荐附近的餐厅",
    "头疼发烧咳嗽": "去医院看病",
    "买股票和基金": "投资理财",
    "放一首歌来听": "音乐播客",
    "订飞往巴黎的机票": "航班旅行",
}

# Keyed by id, because most embedding models are pydantic objects and cannot be hashed.
_known: dict[int, tuple[dict[str, Scores], PerProcess[threading.Lock]]] = {}


class SemanticIndex:
    """Scores fixed items against queries. A text is embedded when first needed, and once while its model lives.

    Args:
        model: Embeds texts and queries.
        parts: Lists with one text for each item, by the weight that each has in the item's vector.
    """

    def __init__(self, model: Embeddings, parts: Mapping[float, Sequence[str]]) -> None:
        self._model, self._parts = model, parts
        self._matrix: Scores | None = None
        if id(model) not in _known:
            weakref.finalize(model, _known.pop, id(model), None)
        self._vectors, self._lock = _known.setdefault(id(model), ({}, PerProcess(threading.Lock)))

    def prepare(self) -> Scores:
        if self._matrix is None:
            vectors = _unit(np.sum([weight * self._embed(texts) for weight, texts in self._parts.items()], axis=0))
            # What all the texts share says nothing about which one is wanted.
            self._matrix = _unit(vectors - vectors.mean(axis=0))
        return self._matrix

    def scores(self, query: str) -> Scores:
        """One score for each item, in order, from -1 to 1."""
        return self.prepare() @ _unit(np.array(self._model.embed_query(query[:MAX_CHARACTERS]), np.float32))

    def reads_chinese(self) -> bool:
        """A model's name and vocabulary do not tell, so it is tried on paraphrases."""
        left, right = np.split(self._embed([*_PARAPHRASES, *_PARAPHRASES.values()]), 2)
        matched = (left @ right.T).argmax(axis=1) == np.arange(len(left))
        return bool(matched.sum() >= len(left) - 1)

    def _embed(self, texts: Sequence[str]) -> Scores:
        texts = [text[:MAX_CHARACTERS] for text in texts]
        if not all(text in self._vectors for text in texts):
            with self._lock.get():
                if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
                    vectors = _unit(np.array(self._model.embed_documents(new), np.float32))
                    self._vectors.update(zip(new, vectors, strict=True))
        return np.array([self._vectors[text] for text in texts])


def _unit(vectors: Scores) -> Scores:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6), np.float32)
