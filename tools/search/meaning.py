"""Which embedding model reads a query, and getting it ready without holding a run up for long."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import Future, wait

from langchain_core.embeddings import Embeddings

from toolrig.tools.search.embeddings import ENGLISH, MULTILINGUAL, chosen_model, load, load_if_possible
from toolrig.tools.search.lexical import spaced
from toolrig.tools.search.semantic import SemanticIndex
from toolrig.tools.util.concurrency import start_thread
from toolrig.tools.util.forks import PerProcess

PATIENCE_SECONDS = 60
# The multilingual model reads a description better with the name, which is usually English, kept apart.
NAME_WEIGHT = 0.3

_LATIN_WORD = re.compile(r"[A-Za-z]{2,}")
_OTHER_LETTER = re.compile(r"[^\W\d\x00-\u024f]")

logger = logging.getLogger("toolrig")
_overdue = PerProcess(dict[str, Future[SemanticIndex | None]])


def _is_latin(text: str) -> bool:
    """A name in another script does not count against a sentence, nor do a few English terms for one."""
    return text.isascii() or len(_OTHER_LETTER.findall(text)) <= len(_LATIN_WORD.findall(text))


class Meanings:
    """The semantic indexes of one catalogue, whose `tools` are pairs of a name and a text."""

    def __init__(self, tools: Sequence[tuple[str, str]], embeddings: Embeddings | str | bool | None) -> None:
        self._tools, self._choice = tools, chosen_model(embeddings)
        self._indexes = PerProcess(dict[str, Future[SemanticIndex | None]])
        self._named = self._index(self._choice) if isinstance(self._choice, Embeddings) else None
        self._mostly_latin = self._choice is False or 2 * sum(_is_latin(text) for _, text in tools) >= len(tools)

    def index_for(self, query: str) -> SemanticIndex | None:
        """None if this search must do with words."""
        if self._named or self._choice is False:
            return self._named
        source = ENGLISH if self._mostly_latin and _is_latin(query) else MULTILINGUAL
        indexes, overdue = self._indexes.get(), _overdue.get()
        if source not in indexes:
            indexes[source] = start_thread(lambda: self._prepared(source))
        if self._choice:
            try:
                return indexes[source].result()
            except Exception:
                indexes.pop(source, None)
                raise
        is_late = source in overdue and not overdue[source].done()
        if wait([indexes[source]], 0 if is_late else PATIENCE_SECONDS).done:
            return indexes[source].result()
        if not is_late:
            overdue[source] = indexes[source]
            logger.warning(
                "Tool search matches words only until %s has arrived and read every tool. "
                "To wait for that, pass embeddings=True, or set TOOLRIG_EMBEDDINGS=wait.",
                source,
            )
        return None

    def _prepared(self, source: str) -> SemanticIndex | None:
        if not (model := load(source) if self._choice else load_if_possible(source)):
            return None
        index = self._index(model, names_apart=source == MULTILINGUAL)
        index.prepare()
        return index

    def _index(self, model: Embeddings, names_apart: bool = False) -> SemanticIndex:
        if not names_apart:
            return SemanticIndex(model, {1: [f"{spaced(name)}: {text}" for name, text in self._tools]})
        names = [spaced(name) for name, _ in self._tools]
        texts = [text.strip() or name for name, (_, text) in zip(names, self._tools, strict=True)]
        return SemanticIndex(model, {1: texts, NAME_WEIGHT: names})
