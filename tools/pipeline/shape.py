"""The shape stage: from whatever a tool returned or raised to text that is safe to show and to store."""

import base64
import contextlib
import io
import pickle
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from langchain_core.messages import ToolMessage

from toolrig.tools.calls import Result, without_tags
from toolrig.tools.decisions import ASK_USER
from toolrig.tools.definition.context import ToolOutput
from toolrig.tools.errors import StoreError, ToolArgumentError, ToolError, ToolExecutionError
from toolrig.tools.pipeline.commands import is_command, split
from toolrig.tools.pipeline.flow import GO, CallRun, Next
from toolrig.tools.pipeline.outcome import Outcome
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.safety.masking import mask
from toolrig.tools.safety.untrusted import strip_invisible
from toolrig.tools.util.concurrency import in_thread
from toolrig.tools.util.serialise import jsonable, to_json, well_formed

MAX_SHOWN = 16_000
MAX_STORED = 64_000_000
HEAD, TAIL = 3_000, 1_000

_IMAGE_STARTS = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


async def shape(run: CallRun) -> Next:
    """Fill in the result: on the loop if the value is small and plain, and otherwise on a thread."""
    result, (value, error), text = run.result, run.outcome, None
    await run.scope.mark.set(_source(run, result, error))
    if error is None and isinstance(value, str | int | float | dict | list | None) and not _are_blocks(value):
        text = _text(run, value)  # only once, since that uses up any iterator in the value
        if len(text) <= MAX_SHOWN:
            _set_value(run, result, value, text)
            return GO
    await in_thread(shape_now, run, result, run.outcome, text)
    return GO


async def shape_refusal(run: CallRun, error: ToolError) -> None:
    """Fill in the result of a call whose tool gave none."""
    if error.untrusted and run.found:
        run.result.source = run.found.name
        await run.scope.mark.set(run.found.name)
    _set_error(run, run.result, error)


def shape_now(run: CallRun, result: Result, outcome: Outcome, text: str | None = None) -> None:
    try:
        _source(run, result, outcome.error)
        _shape(run, result, outcome, text)
    except StoreError:
        raise
    except Exception as error:
        _set_error(run, result, ToolExecutionError(f"The call finished, but its result is unreadable: {error!r}"))


def _source(run: CallRun, result: Result, error: ToolError | None) -> str:
    if run.entry.policy.untrusted or (error and error.untrusted):
        result.source = run.entry.name
    return result.source


def _shape(run: CallRun, result: Result, outcome: Outcome, text: str | None) -> None:
    scope = run.scope
    if outcome.error and outcome.value is None:
        return _set_error(run, result, outcome.error)
    given = outcome.value
    if is_command(given):
        try:
            given, command = split(run, given)
        except ToolError as error:
            return _set_error(run, result, error)
        result.commands = [command] if command else []
    output, failed = _unpack(given)
    value = output.value
    result.images += [_keep_image(scope, image) for image in output.images]
    if text is None:
        text = "" if value is None and result.images else _text(run, value)
    if failed:
        return _set_error(run, result, ToolExecutionError(text))
    if len(text) > MAX_STORED:
        size = f"The call finished, but its result has {len(text):,} characters, and the limit is {MAX_STORED:,}."
        return _set_error(run, result, ToolExecutionError(size, hint="Ask for less."))
    _set_value(run, result, value, text)
    result.error = result.error or outcome.error  # a plan that failed still shows each step
    if isinstance(outcome.value, bytes) or (value is None and result.images):
        result.value = outcome.value.value if isinstance(outcome.value, ToolOutput) else outcome.value
    for path in result.images:
        if path.name not in text:
            result.add_note(run.say("image", path=path))
    result.add_cautions(_shown(run, result, well_formed(caution)) for caution in output.cautions)
    result.artifact = _without_secrets(run, output.artifact)
    # A URL that the model itself sent proves nothing by coming back.
    sent = unquote(to_json(result.args))
    if scope.thread and (links := [url for url in output.links if unquote(url).rstrip("/") not in sent]):
        scope.store.contents.add_links(scope.thread, links)
    return None


def _set_error(run: CallRun, result: Result, error: ToolError) -> None:
    message, hint = (_shown(run, result, well_formed(str(text))) for text in (error.message or error, error.hint or ""))
    if len(message) > MAX_SHOWN // 2:
        message = f"{message[:HEAD]}\n…\n{message[-TAIL:]}"
    error.message, error.hint, error.args = message, hint[:HEAD], (message,)
    result.error, result.is_json = error, False
    result.view = f"Error ({error.kind}): {message}" + (f"\nHint: {error.hint}" if hint else "")
    if error.uncertain and result.attempts and not run.entry.policy.read_only:
        advice = "may_have_happened"
    elif error.kind == "rejected":
        advice = "retry_rejected"
    elif error.retryable:
        advice = "retry_after" if error.retry_after else "retry_helps"
    elif "ask the user" in f"{message} {hint}".lower() and ASK_USER in run.scope.tools.by_name():
        advice = "retry_ask"
        run.scope.told.found.append(ASK_USER)  # so that it is offered among many tools too
    elif error.kind == "skipped":
        advice = "retry_skipped"
    else:
        advice = "retry_mended" if isinstance(error, ToolArgumentError) else "retry_useless"
    result.add_note(run.say(advice, seconds=max(1, error.retry_after or 0)))


def image_type(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "webp"
    return next((name for start, name in _IMAGE_STARTS.items() if data.startswith(start)), None)


def _keep_image(scope: Scope, image: Path | bytes) -> Path:
    original, data = (image, image.read_bytes()) if isinstance(image, Path) else (None, image)
    return scope.store.contents.put_image(scope.thread, data, image_type(data) or "bin", original)


def _text(run: CallRun, value: Any) -> str:
    return well_formed(value) if isinstance(value, str) else to_json(value, exact=run.call.is_computed_on)


def _set_value(run: CallRun, result: Result, value: Any, text: str) -> None:
    result.value, result.is_json = value, not isinstance(value, str)
    exact, text = text, without_tags(text) if result.is_json and run.call.is_computed_on else text
    if isinstance(value, dict) and not result.steps and _reports_failure(value):
        return _set_error(run, result, ToolExecutionError(text))
    result.view = shown = _shown(run, result, text)
    if run.call.is_computed_on and exact != shown and (exact := _hidden(run, exact)) != shown:
        bare = strip_invisible(exact)
        result.exact = exact if bare == exact or _hidden(run, bare) == bare else _hidden(run, bare)  # they hid a secret
    if len(shown) > MAX_SHOWN:
        result.whole, result.handle = shown, f"r-{secrets.token_hex(6)}"
        run.scope.store.contents.put_result(run.scope.thread, result.handle, shown, result.source)
        result.view = f"{shown[:HEAD]}\n…\n{shown[-TAIL:]}"
        result.add_note(run.say("shortened", size=f"{len(shown):,}", handle=result.handle))
    return None


def _reports_failure(value: dict[Any, Any]) -> bool:
    error, status = value.get("error"), value.get("status")
    return (
        error is True
        or (isinstance(status, str) and status == "error")
        or (len(value) == 1 and isinstance(error, str) and error != "")
    )


def _shown(run: CallRun, result: Result, text: str) -> str:
    return _hidden(run, strip_invisible(text) if result.source else text)


def _hidden(run: CallRun, text: str) -> str:
    """The text without secrets, and without the personal data that the tool masks."""
    text = run.scope.redact(text)
    return mask(text, run.found.policy.mask) if run.found and run.found.policy.mask else text


def _without_secrets(run: CallRun, artifact: Any) -> Any:
    if artifact is None:
        return None
    text = to_json(artifact)
    with contextlib.suppress(Exception):  # bytes and `SecretStr`s are stored whole, which their JSON does not show
        text += pickle.dumps(artifact).decode(errors="replace")
    if _hidden(run, text) == text:
        return artifact

    def scrub(value: Any) -> Any:
        if isinstance(value, dict):
            return {scrub(key): scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return [scrub(item) for item in value]
        return _hidden(run, value) if isinstance(value, str) else value

    return scrub(jsonable(artifact))


def _unpack(value: Any) -> tuple[ToolOutput, bool]:
    """The value with its images and artifact set apart, and whether it is LangChain's report of a failure."""
    if isinstance(value, ToolMessage):
        return replace(_unpack(value.content)[0], artifact=value.artifact), value.status == "error"
    if isinstance(value, ToolOutput):
        return value, False
    if _are_blocks(value):
        texts = [block["text"] for block in value if block["type"] == "text"]
        images = [image for block in value if (image := _block_image(block))]
        return ToolOutput("\n".join(texts) if len(texts) + len(images) == len(value) else value, images), False
    image = _image_bytes(value)
    return ToolOutput(None, [image]) if image else ToolOutput(value), False


def _are_blocks(value: Any) -> bool:
    """Whether the value is a list of LangChain content blocks with an image among them."""
    if not isinstance(value, list) or not all(isinstance(block, dict) and "type" in block for block in value):
        return False
    return all(_block_image(one) or isinstance(one.get("text"), str) for one in value) and any(map(_block_image, value))


def _block_image(block: dict[str, Any]) -> bytes | None:
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        if block["type"] == "image_url":
            return _image_bytes(base64.b64decode(block["image_url"]["url"].split(";base64,")[1]))
        if block["type"] == "image":
            return _image_bytes(base64.b64decode(block.get("base64") or block.get("data") or block["source"]["data"]))
    return None


def _image_bytes(value: Any) -> bytes | None:
    with contextlib.suppress(Exception):
        if hasattr(type(value), "savefig"):  # a matplotlib figure
            value.savefig(buffer := io.BytesIO(), format="png")
            value = buffer.getvalue()
        elif hasattr(type(value), "_repr_png_"):  # a Pillow image, or anything else that Jupyter can show
            value = value._repr_png_()
    return value if isinstance(value, bytes) and image_type(value) else None
