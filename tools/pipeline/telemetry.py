"""Telling the outside what runs: logging, OpenTelemetry spans and LangChain callbacks."""

import contextlib
import logging
import sys
import traceback
from collections.abc import AsyncIterator, Iterator
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_async_callback_manager_for_config, patch_config

from toolrig.tools.calls import Result
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.flow import CallRun
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.util.serialise import to_json

logger = logging.getLogger("toolrig")


@contextlib.contextmanager
def span(scope: Scope, operation: str, subject: str, attributes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A span by the GenAI conventions, if the program has set up OpenTelemetry. Add to the attributes as you learn.

    It holds no arguments, results or error messages, only an error's type.
    """
    if not scope.is_traced:
        yield attributes
        return
    trace = sys.modules["opentelemetry.trace"]
    kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
    with trace.get_tracer("toolrig").start_as_current_span(
        f"{operation} {subject}", kind=kind, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield attributes
        except BaseException as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes({"gen_ai.operation.name": operation, **attributes})
            if "error.type" in attributes:
                current.set_status(trace.StatusCode.ERROR)


def has_callbacks(config: RunnableConfig) -> bool:
    callbacks = config.get("callbacks")
    return bool(getattr(callbacks, "inheritable_handlers", callbacks))


async def observe(run: CallRun) -> RunnableConfig:
    """Report a tool's start, and its end once the result is shaped. Gives the config for the tool's own calls."""
    config = run.batch.config
    if run.scope.listener.on_start:
        run.scope.listener.on_start(run.result)
    if run.scope.is_traced or has_callbacks(config):
        return await run.held.enter_async_context(_watched(run.scope, config, run.entry, run.result))
    return config


@contextlib.asynccontextmanager
async def _watched(
    scope: Scope, config: RunnableConfig, entry: RegisteredTool, result: Result
) -> AsyncIterator[RunnableConfig]:
    attributes = {"gen_ai.tool.name": entry.name, "gen_ai.tool.call.id": result.id, "gen_ai.tool.type": "function"}
    with span(scope, "execute_tool", entry.name, attributes):
        if has_callbacks(config):
            run = await get_async_callback_manager_for_config(config).on_tool_start(
                {"name": entry.name, "description": entry.tool.description},
                to_json(result.args),
                name=entry.name,
                inputs=result.args,
                tool_call_id=result.id,
            )
            try:
                yield patch_config(config, callbacks=run.get_child())
            except BaseException as error:
                await run.on_tool_error(error)
                raise
            await (run.on_tool_error(result.error) if result.error else run.on_tool_end(result.to_message()))
        else:
            yield config
        if result.error:
            attributes["error.type"] = result.error.kind


def log_result(scope: Scope, result: Result) -> None:
    if not result.error:
        logger.info("%s ok in %.3f s (thread %s)", result.tool, result.duration, scope.thread)
        return
    logger.info("%r failed (%s, thread %s): %r", result.tool, result.error.kind, scope.thread, result.error.message)
    if (cause := result.error.__cause__) and logger.isEnabledFor(logging.DEBUG):
        logger.debug("%s", scope.redact("".join(traceback.format_tb(cause.__traceback__))))
