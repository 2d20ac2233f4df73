"""The validate stage: are the arguments complete and right, and may this user give them?"""

import json
from typing import Any

from toolrig.tools.arguments import validation
from toolrig.tools.calls import Checked
from toolrig.tools.definition.hooks import call_hook
from toolrig.tools.errors import ToolArgumentError, ToolError, ToolPermissionError
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.flow import GO, CallRun, Next
from toolrig.tools.pipeline.hooks import before_call
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.safety.redaction import MARK


async def validate(run: CallRun) -> Next:
    scope, call = run.scope, run.call
    if run.started:
        args = json.loads(run.started.args)
        try:
            run.checked = await check(scope, scope.tools.resolve(call), args)
        except ToolError as error:  # what may have happened is put to a person all the same
            run.checked, run.refusal = Checked(args, {}, []), error
    else:
        run.checked = await check(scope, run.entry, call.args)
        if "before_call" in scope.hooks and call.name not in scope.tools.extra and not run.is_declined:
            await _apply_hooks(run)
    run.result.tool, run.result.args = run.entry.name, run.checked.args
    run.result.repairs += run.checked.repairs
    return GO


async def _apply_hooks(run: CallRun) -> None:
    args = await before_call(run, run.checked.args)
    if (asked := run.scope.questions.about(run.call)) and asked.pending.tool == run.entry.name:
        args = asked.pending.args  # a hook may give other values each time, and the question is about these
    if args != run.checked.args:
        run.checked = await check(run.scope, run.entry, args)


async def check(scope: Scope, entry: RegisteredTool, args: Any) -> Checked:
    handler = entry.handler
    checked = Checked(*validation.validate(args, handler.parameters, handler.check, handler.closed))
    if entry.is_write and (mark := MARK.search(checked.text)):
        raise ToolArgumentError(
            f"The arguments hold {mark[0]}, which stands for hidden data. Writing it would destroy the real value.",
            hint="Leave that part out, or change only the text around it.",
        )
    if callable(entry.policy.permissions):
        try:
            permitted = await call_hook("permissions", entry, checked.values, user=scope.user, context=scope.context)
        except Exception as error:
            raise ToolPermissionError(f"The permission check for {entry.name} failed: {error!r}") from error
        if not permitted:
            raise ToolPermissionError(f"The user does not have permission to call {entry.name} with these arguments.")
    return checked
