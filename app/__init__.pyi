# The public names. `__init__.py` reads this file, and imports each name on its first use.

from . import toolkits as toolkits
from .agent import Agent as Agent
from .events import Event as Event
from .executors import ToolNode as ToolNode
from .graph.exchange.hooks import ModelRequest as ModelRequest, SendBack as SendBack
from .graph.models.errors import (
    ContextLengthError as ContextLengthError,
    ModelAuthError as ModelAuthError,
    ModelError as ModelError,
    ModelNotFoundError as ModelNotFoundError,
    ModelUnavailableError as ModelUnavailableError,
)
from .graph.session.usage import Usage as Usage
from .middleware import Middleware as Middleware
from .run import Run as Run
from .server import server_graph as server_graph
from .tools.calls import Result as Result
from .tools.decisions import Decision as Decision, Pending as Pending
from .tools.definition.context import CallContext as CallContext, ToolOutput as ToolOutput, User as User
from .tools.definition.plans import composite as composite
from .tools.definition.policy import Preview as Preview
from .tools.definition.tool import Tool as Tool, tool as tool, tool_from_schema as tool_from_schema
from .tools.errors import (
    ConfigError as ConfigError,
    DecisionError as DecisionError,
    MissingExtraError as MissingExtraError,
    RunCancelledError as RunCancelledError,
    StoreError as StoreError,
    ThreadAccessError as ThreadAccessError,
    ThreadBusyError as ThreadBusyError,
    ThreadNotFoundError as ThreadNotFoundError,
    ThreadWaitingError as ThreadWaitingError,
    ToolApprovalError as ToolApprovalError,
    ToolArgumentError as ToolArgumentError,
    ToolConnectionError as ToolConnectionError,
    ToolError as ToolError,
    ToolExecutionError as ToolExecutionError,
    ToolNotFoundError as ToolNotFoundError,
    ToolPermissionError as ToolPermissionError,
    ToolRateLimitError as ToolRateLimitError,
    ToolRejectedError as ToolRejectedError,
    ToolrigError as ToolrigError,
    ToolSkippedError as ToolSkippedError,
    ToolTimeoutError as ToolTimeoutError,
)
from .tools.registry import Registry as Registry
from .tools.safety.redaction import register_secret as register_secret
from .tools.store import Store as Store
