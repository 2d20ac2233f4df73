"""A BERT encoder in NumPy, for models whose weights are a safetensors file. It spares users PyTorch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Array = NDArray[np.float32]

_WORDS = "embeddings.word_embeddings.weight"


class Bert:
    def __init__(self, weights: Path) -> None:
        config = json.loads(weights.with_name("config.json").read_text("utf-8"))
        if (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
            raise ValueError("it is not a BERT model. Pass it as LangChain Embeddings.")
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = config["layer_norm_eps"]
        file: Any = safe_open(weights, "numpy")
        # The vocabulary is most of a multilingual model, so it stays on disk.
        self._words = file.get_slice(_WORDS)
        self._weights = {name: file.get_tensor(name).astype(np.float32) for name in set(file.keys()) - {_WORDS}}

    def states(self, texts: Sequence[Sequence[int]]) -> list[Array]:
        """Each text's token vectors. The texts lie end to end in one matrix, so none is padded."""
        lengths = [len(ids) for ids in texts]
        ends = np.cumsum(lengths)[:-1]
        x = np.concatenate([self._words[id : id + 1] for ids in texts for id in ids], dtype=np.float32)
        x += np.concatenate([self._weights["embeddings.position_embeddings.weight"][:length] for length in lengths])
        x = self._normalised(x + self._weights["embeddings.token_type_embeddings.weight"][0], "embeddings")
        for number in range(self._layers):
            layer = f"encoder.layer.{number}"
            parts = (
                np.split(self._dense(x, f"{layer}.attention.self.{one}"), ends) for one in ("query", "key", "value")
            )
            attended = np.concatenate(list(map(self._attention, *parts)))
            x = self._output(attended, x, f"{layer}.attention.output")
            x = self._output(_gelu(self._dense(x, f"{layer}.intermediate.dense")), x, f"{layer}.output")
        return np.split(x, ends)

    def _attention(self, *parts: Array) -> Array:
        query, key, value = (one.reshape(len(one), self._heads, -1).swapaxes(0, 1) for one in parts)
        scores = query @ key.swapaxes(1, 2) * query.shape[-1] ** -0.5
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        mixed: Array = scores @ value / scores.sum(-1, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(parts[0].shape)

    def _output(self, x: Array, residual: Array, name: str) -> Array:
        return self._normalised(self._dense(x, f"{name}.dense") + residual, name)

    def _dense(self, x: Array, name: str) -> Array:
        y: Array = x @ self._weights[f"{name}.weight"].T
        y += self._weights[f"{name}.bias"]
        return y

    def _normalised(self, x: Array, name: str) -> Array:
        x -= x.mean(-1, keepdims=True)
        x /= np.sqrt(np.square(x).mean(-1, keepdims=True) + self._epsilon)
        x *= self._weights[f"{name}.LayerNorm.weight"]
        x += self._weights[f"{name}.LayerNorm.bias"]
        return x


def _gelu(x: Array) -> Array:
    """The usual approximation, since NumPy has no error function."""
    y: Array = 0.5 * x * (1 + np.tanh(x * (0.7978846 + 0.0356774 * x * x)))
    return y
