"""What a tool says of how far it has got, for whoever watches the run. Neither the model nor the store gets it."""

import asyncio
import contextvars
from dataclasses import replace
from typing import Any

from langchain_core.callbacks import adispatch_custom_event
from langchain_core.runnables.config import var_child_runnable_config

from toolrig.tools.pipeline.flow import CallRun
from toolrig.tools.pipeline.telemetry import has_callbacks
from toolrig.tools.safety.masking import mask
from toolrig.tools.util.concurrency import post
from toolrig.tools.util.serialise import to_json, well_formed

MAX_CHARACTERS = 2000

_sending: set[asyncio.Task[None]] = set()  # a loop does not keep its tasks alive


class Reporter:
    """Takes one call's reports, on any OS thread, for as long as its run waits for it."""

    def __init__(self, run: CallRun) -> None:
        self._run, self._loop = run, asyncio.get_running_loop()

    def __call__(self, value: Any) -> None:
        run = self._run
        if run.execution and not run.execution.is_awaited:
            return
        text = run.scope.redact(well_formed(value) if isinstance(value, str) else to_json(value))
        text = mask(text[: 2 * MAX_CHARACTERS], run.entry.policy.mask)[:MAX_CHARACTERS]
        post(self._loop, lambda: contextvars.Context().run(self._tell, text))

    def _tell(self, text: str) -> None:
        run, batch = self._run, self._run.batch.outermost
        call = replace(run.result, id="/".join([*(outer.id for _, outer in run.scope.via), run.result.id]))
        if on_progress := batch.scope.listener.on_progress:
            on_progress(call, text)
        elif batch.runtime:
            report = {"type": "progress", "id": call.id, "tool": call.tool, "text": text}
            var_child_runnable_config.set(batch.config)  # where LangGraph's writer looks for its graph
            batch.runtime.stream_writer(report)
            if has_callbacks(batch.config):  # as under `astream_events`
                task = asyncio.create_task(adispatch_custom_event("progress", report, config=batch.config))
                _sending.add(task)
                task.add_done_callback(_sending.discard)
