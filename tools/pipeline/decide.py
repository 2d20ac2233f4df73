"""Recording decisions, each bound to one question."""

from collections.abc import Sequence
from typing import Any

from toolrig.tools.decisions import DOUBTS, Decision, Pending
from toolrig.tools.definition.context import User, id_of
from toolrig.tools.errors import DecisionError, ToolError
from toolrig.tools.pipeline.catalogue import RegisteredTool
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.pipeline.scope.ledger import LedgerView
from toolrig.tools.pipeline.validate import check
from toolrig.tools.store.approvals import Question
from toolrig.tools.util.serialise import well_formed


def may_decide(pending: Pending, user: User | None, is_owner: bool) -> bool:
    if not pending.approvers:
        return is_owner
    return user is not None and pending.approvers in user.permissions


def may_withdraw(pending: Pending, is_requester: bool) -> bool:
    """What may have happened already cannot be taken back."""
    return is_requester and pending.reason not in DOUBTS


async def decide(
    scope: Scope, decisions: Sequence[Decision], user: User | None, is_owner: bool, name: str = ""
) -> None:
    """Record all of the decisions or, if one is refused, none. `name` is that of the code that decided, if any."""
    waiting = {one.pending.id: one for one in scope.questions if one.decision is None or one.ending == "expired"}
    decided = []
    for decision in decisions:
        if not (question := waiting.pop(decision.id, None)):
            raise DecisionError(f"No call waits under the id {decision.id!r:.40}: it is stale or already decided.")
        own = scope.as_when_sent(question.top_slot)
        is_requester = is_owner and id_of(own.user) in (None, id_of(user))
        withdraws = not may_decide(question.pending, user, is_requester)
        if withdraws and not (decision.type == "reject" and may_withdraw(question.pending, is_requester)):
            raise _not_theirs(question.pending, is_requester)
        await _check(own, question, decision)
        decided.append(
            (own, question, decision.model_copy(update={"message": well_formed(decision.message)}), withdraws)
        )
    for own, question, decision, withdraws in decided:
        question.decision, question.approver = decision, name or id_of(user)
        question.ending = "withdrawn" if withdraws else None
        args = question.pending.args if decision.args is None else decision.args
        detail = f"Withdrawn. {decision.message}".strip() if withdraws else decision.message
        fields = {"outcome": decision.type, "approver": question.approver, "version": question.version}
        own.audit("decision", _tool_of(own, question) or question.pending.tool, args, detail, **fields)
    if scope.questions.can_wait and decided:
        await scope.questions.save_decisions([question for _, question, _, _ in decided], scope.trail.take())


def _not_theirs(pending: Pending, is_requester: bool) -> DecisionError:
    who = f"a user with the permission {pending.approvers}" if pending.approvers else "the thread's user"
    instead = " Reject it to withdraw it." if may_withdraw(pending, is_requester) else ""
    return DecisionError(f"Only {who} can decide this call to {pending.tool}.{instead}")


async def _check(scope: Scope, question: Question, decision: Decision) -> None:
    pending = question.pending
    if question.ending:
        raise DecisionError(f"The question about this call to {pending.tool} has expired, so it counts as rejected.")
    if decision.type == ("edit" if pending.reason == "question" else "answer"):
        raise DecisionError(f"A call that waits with the reason {pending.reason} takes no {decision.type}.")
    if decision.args is not None:
        await _check_edit(scope, question, decision.args)


def _tool_of(scope: Scope, question: Question) -> RegisteredTool | None:
    catalogue = scope.tools.catalogue
    for name in question.via[len(scope.via) :]:
        if not (entry := catalogue.named(name)) or not entry.sub_agent:
            return None
        catalogue = entry.sub_agent.registry.catalogue
    return catalogue.named(question.pending.tool)


async def _check_edit(scope: Scope, question: Question, args: dict[str, Any]) -> None:
    pending = question.pending
    if not (entry := _tool_of(scope, question)):
        raise DecisionError(f"The edit cannot be checked, because this agent has no tool named {pending.tool}.")
    try:
        edited = await check(scope, entry, args)
    except ToolError as error:
        raise DecisionError(f"The edit of {pending.tool} is refused. {error}") from error
    ledger = LedgerView(scope.store, question.asker or scope.thread)
    if pending.reason != "outcome_unknown" and await ledger.is_unresolved(entry, edited):
        raise DecisionError("The edit would repeat an earlier call of this thread, which may have taken effect.")
