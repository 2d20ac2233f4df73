"""Ranks tools against a request, by their words and, given an embedding model, by their meaning."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from toolrig.tools.search.lexical import CJK, LexicalIndex, Scores
from toolrig.tools.search.meaning import Meanings

if TYPE_CHECKING:
    from toolrig.tools.definition.tool import Tool

# What a point of BM25 is worth in cosine. BM25 is not rescaled per query, so a weak best match stays weak.
LEXICAL_WEIGHT = 0.04

logger = logging.getLogger("toolrig")


class ToolIndex:
    """A ranking over a fixed list of tools. Safe to share between threads.

    Args:
        tools: The catalogue.
        embeddings: None for the setting TOOLRIG_EMBEDDINGS, or else the default models if they can be had. False
            for words only. Otherwise a Hugging Face repository, a folder or any LangChain `Embeddings`.
    """

    def __init__(self, tools: "Sequence[Tool]", embeddings: Embeddings | str | bool | None = None) -> None:
        self._positions = {tool.name: position for position, tool in enumerate(tools)}
        named = [(tool.name, " ".join([tool.description, *_schema_text(tool.parameters)])) for tool in tools]
        self._lexical = LexicalIndex(
            [f"{name} {name} {body} {tool.policy.keywords}" for tool, (name, body) in zip(tools, named, strict=True)]
        )
        self._chinese = {position for position, tool in enumerate(tools) if CJK.search(tool.name + tool.description)}
        self._meanings = Meanings(named, embeddings if tools else False)

    def rank(self, query: str, limit: int, among: Sequence[int] | None = None) -> list[int]:
        """Positions of up to `limit` tools, best first. With no model, a tool that shares no word is left out."""
        if limit < 1 or not (query := query.strip()):
            return []
        words = self._lexical.scores(query)
        if query in self._positions:
            words[self._positions[query]] = np.inf
        allowed = np.arange(len(words)) if among is None else np.asarray(among, np.intp)
        by_words = _best(words, allowed[words[allowed] > 0], limit)
        if not (semantic := self._meanings.index_for(query)):
            return by_words
        try:
            meaning = semantic.scores(query)
            chinese = by_words if CJK.search(query) else [tool for tool in by_words if tool in self._chinese]
            misread = set(chinese) if chinese and not semantic.reads_chinese() else set()
        except Exception as error:  # any provider's: an outage should cost a worse ranking, not the run
            logger.warning("This search matches words only, as the embedding model failed: %r", error)
            return by_words
        ranked = _best(meaning + LEXICAL_WEIGHT * words, allowed, limit)
        # A model may not lower a match whose language it cannot read.
        for place, tool in enumerate(by_words):
            if tool in misread and tool not in ranked[: place + 1]:
                ranked = [*ranked[:place], tool, *(other for other in ranked[place:] if other != tool)]
        return ranked[:limit]


def _best(scores: Scores, positions: NDArray[np.intp], limit: int) -> list[int]:
    """The highest scoring positions. Ties keep their order."""
    if len(positions) > limit:
        held = scores[positions]
        positions = positions[held >= np.partition(held, -limit)[-limit]]
    best: list[int] = positions[np.argsort(-scores[positions], kind="stable")[:limit]].tolist()
    return best


def _schema_text(schema: Any) -> Iterator[str]:
    """Parameters' names, descriptions and choices, at any depth."""
    if isinstance(schema, list):
        for branch in schema:
            yield from _schema_text(branch)
    elif isinstance(schema, dict):
        yield from (text for text in [schema.get("description"), *(schema.get("enum") or ())] if isinstance(text, str))
        for name, child in [*(schema.get("properties") or {}).items(), *(schema.get("$defs") or {}).items()]:
            yield name
            yield from _schema_text(child)
        for keyword in ("items", "anyOf", "oneOf", "allOf"):
            yield from _schema_text(schema.get(keyword))
