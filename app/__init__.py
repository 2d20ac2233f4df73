"""A LangGraph tool-calling agent that can be trusted with real tools."""

import lazy_loader as _lazy_loader

from toolrig.tools.util.collector import uncollected as _uncollected

# Nothing loads until it is used, so that `toolrig --help` imports no model or data library.
_load, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _uncollected()(_load)
