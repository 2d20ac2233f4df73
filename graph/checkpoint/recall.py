"""A long thread's messages, kept from one turn to the next, so that a turn reads only what the one before it wrote."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, DeltaChannelHistory

MIN_WRITES = 20  # a shorter thread is read as quickly as it is checked
MAX_THREADS = 32
MAX_STEPS_BACK = 100

_CHANNEL = "messages"


class _Read(NamedTuple):
    """The history at a checkpoint, which never changes in the store.

    Attributes:
        fields, as_stored: Each message's own fields, and a copy. They differ once a program has changed a message.
    """

    checkpoint: str
    history: DeltaChannelHistory
    fields: list[dict[str, Any]]
    as_stored: list[dict[str, Any]]


class Recalling(BaseCheckpointSaver[str]):
    """Mixed into a saver. Whichever process wrote a thread's later checkpoints, they are read from the store."""

    @cached_property
    def _reads(self) -> dict[tuple[str, str], _Read]:
        return {}

    def get_delta_channel_history(self, *, config: Any, channels: Sequence[str]) -> Mapping[str, DeltaChannelHistory]:
        known = config["configurable"]
        if [*channels] != [_CHANNEL] or not (checkpoint := known.get("checkpoint_id")):
            return super().get_delta_channel_history(config=config, channels=channels)
        key = str(known["thread_id"]), known.get("checkpoint_ns", "")
        earlier = self._reads.pop(key, None)
        if earlier and earlier.fields == earlier.as_stored and (since := self._since(earlier, config)) is not None:
            history: DeltaChannelHistory = {**earlier.history, "writes": [*earlier.history["writes"], *since]}
            new = [value for _, _, value in since]
        else:
            history, earlier = super().get_delta_channel_history(config=config, channels=channels)[_CHANNEL], None
            seed: Any = history.get("seed", [])
            new = [getattr(seed, "value", seed), *(value for _, _, value in history["writes"])]
        if len(history["writes"]) >= MIN_WRITES and (fields := _fields(new)) is not None:
            kept, as_stored = (earlier.fields, earlier.as_stored) if earlier else ([], [])
            self._reads[key] = _Read(checkpoint, history, [*kept, *fields], [*as_stored, *copy.deepcopy(fields)])
            for oldest in list(self._reads)[:-MAX_THREADS]:
                self._reads.pop(oldest, None)
        return {_CHANNEL: history}

    def _since(self, earlier: _Read, config: Any) -> list[Any] | None:
        """The writes from the earlier checkpoint up to this one, or None unless that is a near ancestor."""
        writes: list[Any] = []
        saved = self.get_tuple(config)
        for _ in range(MAX_STEPS_BACK):
            if saved and saved.checkpoint["id"] == earlier.checkpoint:
                return writes
            saved = self.get_tuple(saved.parent_config) if saved and saved.parent_config else None
            if not saved or _CHANNEL in saved.checkpoint["channel_values"]:  # which is a snapshot
                break
            writes[:0] = [write for write in saved.pending_writes or () if write[1] == _CHANNEL]
        return None


def _fields(values: list[Any]) -> list[dict[str, Any]] | None:
    """Those of the messages that were written, or None if a write holds anything else."""
    if all(isinstance(value, list) and all(isinstance(one, BaseMessage) for one in value) for value in values):
        return [vars(message) for value in values for message in value]
    return None
