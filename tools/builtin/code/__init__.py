"""`run_python`, in one of three sandboxes. There is no way to run code outside one."""

import os
from importlib import import_module
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from toolrig.tools.builtin.code.job import Job, Outcome
from toolrig.tools.builtin.shared.parameters import Filled
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.definition.context import CallContext, ToolOutput
from toolrig.tools.definition.tool import Tool, tool
from toolrig.tools.errors import ConfigError
from toolrig.tools.util.concurrency import in_thread

_DESCRIPTION = "Use for loops and dates: Python `code`, no network or state. {abilities}"
_TOOLS = "Read-only tools are functions in it."
_SPARE_SECONDS = 90  # for starting the sandbox, and for the tools that the code calls


class _Backend(NamedTuple):
    seconds: float
    memory_mb: int
    abilities: str
    with_folder: str = ""


_BACKENDS = {
    "monty": _Backend(
        10,
        256,
        f"No files or pandas. {_TOOLS}",
    ),
    "bubblewrap": _Backend(
        60,
        2048,
        f"It is full CPython, with pandas and matplotlib if installed. Open figures come back as images. {_TOOLS}",
        " The workspace's files are in the current folder, read-only. New files are saved to outputs/.",
    ),
    "e2b": _Backend(
        60,
        0,
        "It is full CPython with pandas and matplotlib. Charts come back as images.",
        " Workspace files whose paths are written out in the code are copied to the current folder.",
    ),
}


def code(
    backend: Literal["monty", "bubblewrap", "e2b"] = "monty",
    *,
    folder: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    memory_mb: int | None = None,
) -> list[Tool]:
    """`run_python`.

    Args:
        backend: "monty" for a subset of Python, "bubblewrap" for CPython on Linux, or "e2b" for CPython remotely.
        folder: A folder that the code may read, and whose `outputs/` gets its charts. Not for monty.
        timeout: The seconds that the code may run.
        memory_mb: The memory that it may use. Not for e2b, whose sandbox template sets it.
    """
    if backend not in _BACKENDS:
        raise ConfigError(f"There is no code back end {backend!r}. Use one of {', '.join(_BACKENDS)}.")
    chosen = _BACKENDS[backend]
    if folder is not None and not chosen.with_folder:
        raise ConfigError('The monty back end has no files. Use backend="bubblewrap" or "e2b" with a folder.')
    if memory_mb is not None and not chosen.memory_mb:
        raise ConfigError("E2B's memory is set by its sandbox template, not by memory_mb.")
    if any(limit is not None and limit <= 0 for limit in (timeout, memory_mb)):
        raise ConfigError("timeout and memory_mb must be positive.")
    seconds, workspace = timeout or chosen.seconds, None if folder is None else Workspace(folder)

    async def run_python(code: Annotated[Filled, Field(max_length=1_000_000)], context: CallContext) -> Any:
        sandbox = await in_thread(import_module, f"{__name__}.{backend}")
        job = Job(code, seconds, memory_mb or chosen.memory_mb, workspace and workspace.for_call(context), context)
        return await in_thread(_present, job, await sandbox.run(job))

    run_python.__doc__ = _DESCRIPTION.format(abilities=chosen.abilities + (chosen.with_folder if workspace else ""))
    # With a folder it reads outside text, and writes, though only new files in outputs/.
    declare = tool(
        category="code",
        keywords="program script count simulate 代码 程序 脚本",
        read_only=not workspace,
        requires_confirmation=False,
        untrusted=True if workspace else None,
        timeout=seconds + _SPARE_SECONDS,
    )
    return [declare(run_python)]


def _present(job: Job, outcome: Outcome) -> Any:
    """A lone value as it is; anything more as the text that a notebook would show."""
    if outcome.value is not None and not (job.printed or outcome.files):
        return outcome.value
    parts = [job.printed.rstrip("\n"), "" if outcome.value is None else str(outcome.value)]
    images: list[Any] = []
    for name, data in outcome.files.items():
        is_image = name.lower().endswith((".png", ".jpg", ".jpeg"))
        saved = None
        if job.workspace:
            saved = job.workspace.new_output(name, data)
            parts.append(f"Saved {job.workspace.relative(saved)}")
        else:
            parts.append(f"Drew {name}" if is_image else f"{name} was not kept: the sandbox has no folder.")
        if is_image:
            images.append(saved or data)
    text = "\n".join(filter(None, parts)) or "The code ran, and printed nothing."
    return ToolOutput(text, images=images) if images else text
