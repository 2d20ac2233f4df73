"""From an `embeddings=` option to a model: the `search` extra's own two, another from Hugging Face, or a folder."""

import logging
import threading
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from langchain_core.embeddings import Embeddings

from toolrig.tools.environment import extra, setting
from toolrig.tools.errors import ConfigError, MissingExtraError
from toolrig.tools.search.encoders import BertEncoder, OnnxEncoder
from toolrig.tools.util.concurrency import start_thread
from toolrig.tools.util.forks import PerProcess

ENGLISH = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SAFETENSORS = "model.safetensors"
WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx", SAFETENSORS)
CONTACT_SECONDS = 4

logger = logging.getLogger("toolrig")
_locks = PerProcess(dict[str, "threading.RLock"])


def chosen_model(embeddings: Embeddings | str | bool | None) -> Embeddings | bool | None:
    """The model that an option names. Otherwise False (none), True (the defaults) or None (those, if possible)."""
    if not isinstance(embeddings, Embeddings | str | Path | bool | None):
        raise ConfigError(f"embeddings must be a model's name, a folder, False or LangChain Embeddings: {embeddings!r}")
    source = setting("TOOLRIG_EMBEDDINGS") if embeddings is None else embeddings
    if isinstance(source, str | Path):
        word = str(source).lower()
        return word == "wait" if word in ("off", "wait") else load(str(source))
    return source


def load(source: str) -> Embeddings:
    """Each model loads once a process."""
    with _lock(source):
        return _load(source)


def load_if_possible(source: str) -> Embeddings | None:
    """A model that cannot be had is tried, and reported, once a process."""
    with _lock(source):
        return _load_if_possible(source)


def _lock(source: str) -> "threading.RLock":
    return _locks.get().setdefault(source, threading.RLock())


@cache
def _load_if_possible(source: str) -> Embeddings | None:
    try:
        return load(source)
    except MissingExtraError:
        return None
    except ConfigError as error:
        logger.warning("Tool search matches words only. %s TOOLRIG_EMBEDDINGS=off skips the model.", error)
        return None


@cache
def _load(source: str) -> Embeddings:
    folder = Path(source).expanduser()
    try:
        if folder.is_dir():
            files = _needed(source, [name for name in WEIGHTS if (folder / name).is_file()])
            weights, tokenizer, *_ = (folder / name for name in files)
        else:
            weights, tokenizer, *_ = _download(source)
        return (BertEncoder if weights.name == SAFETENSORS else OnnxEncoder)(weights, tokenizer)
    except MissingExtraError:
        raise
    except Exception as error:  # onnxruntime's and the hub's errors share no narrower base
        raise ConfigError(f"The embedding model {source} cannot be loaded: {error}") from error


def _needed(source: str, files: Collection[str]) -> list[str]:
    """The weights, the tokenizer, and whatever else goes with those weights."""
    choices = (SAFETENSORS,) if source == MULTILINGUAL else WEIGHTS  # the file that its figures were measured with
    for name in choices:
        if name in files:
            return [name, "tokenizer.json", *["config.json"] * (name == SAFETENSORS)]
    raise FileNotFoundError(f"it has none of {', '.join(choices)}. Pass other kinds of model as LangChain Embeddings.")


def _download(repo: str) -> list[Path]:
    with extra("search"):
        import huggingface_hub as hub

        # Many programs have the hub's client without the rest, and should download nothing.
        import onnxruntime  # noqa: F401
        import safetensors  # noqa: F401

    cached = {name: hub.try_to_load_from_cache(repo, name) for name in (*WEIGHTS, "tokenizer.json", "config.json")}
    found = {name: Path(path) for name, path in cached.items() if isinstance(path, str)}
    with suppress(FileNotFoundError, KeyError):
        return [found[name] for name in _needed(repo, found)]
    try:
        # A download retries for minutes where the hub is blocked, so one short request goes first.
        files = start_thread(lambda: hub.model_info(repo).siblings).result(CONTACT_SECONDS)
    except Exception as error:
        raise OSError(
            f"it is not a folder, and the hub did not list it ({str(error).strip() or 'no answer'}). "
            "Where Hugging Face is blocked, set HF_ENDPOINT to a mirror."
        ) from error
    names = _needed(repo, [file.rfilename for file in files or ()])
    size = sum(hub.hf_hub_download(repo, name, dry_run=True).file_size or 0 for name in names)
    logger.warning("Downloading %s, %.0f MB, for tool search. This happens once.", repo, size / 1e6)
    return [Path(hub.hf_hub_download(repo, name)) for name in names]
