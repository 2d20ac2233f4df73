"""Pausing the garbage collector."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_MANY_MODULES = 100


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """For work that makes many objects, such as an import or a parse, where looking for garbage takes long."""
    was_on, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if len(sys.modules) > modules + _MANY_MODULES and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()  # which leaves them in the oldest generation, without a look at each
            gc.enable()
