"""A parent graph's sync saver, made usable by a node whose code is async."""

import copy
from functools import cache
from types import SimpleNamespace
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver

from toolrig.graph.checkpoint.base import OnEngine
from toolrig.tools.util.concurrency import in_thread


def usable(saver: Any) -> Any:
    """The saver or, if it has no async methods, a view of it that runs its sync ones on threads."""
    if getattr(type(saver), "aget_tuple", None) not in (BaseCheckpointSaver.aget_tuple, SqliteSaver.aget_tuple):
        return saver
    view = copy.copy(saver)
    view.__class__ = _with_async_methods(saver.__class__)
    return view


@cache
def _with_async_methods(kind: Any) -> type:
    own = {"engine": SimpleNamespace(run=in_thread), "get_next_version": kind.get_next_version}
    return type(kind.__name__, (OnEngine, kind), own)
