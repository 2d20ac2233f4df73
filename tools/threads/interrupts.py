"""Putting a thread's questions to a LangGraph client, in LangChain's human-in-the-loop shape."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from pydantic import ValidationError

from toolrig.tools.decisions import Decision, Pending, show_arguments
from toolrig.tools.definition.context import id_of
from toolrig.tools.errors import DecisionError
from toolrig.tools.pipeline.decide import decide
from toolrig.tools.pipeline.scope import Scope
from toolrig.tools.store.threads import Memo
from toolrig.tools.threads.session import Session
from toolrig.tools.util import internals
from toolrig.tools.util.serialise import digest

_VERDICTS, _ANSWERS = ["approve", "edit", "reject"], ["respond", "reject"]


def interrupt_name(config: RunnableConfig, waiting: list[Pending]) -> str:
    """Names this task's interrupt about these questions. An answer counts only for the one that showed them."""
    return digest(config["configurable"].get("checkpoint_ns"), [pending.id for pending in waiting])


def request(session: Session, refusal: Exception | None) -> Any:
    """The interrupt's value. A tool's own is passed on as it is."""
    if _is_tools_own((shown := _shown(session.scope))[0]):
        return shown[0].value
    if for_approvers := [one.id for one in shown if one.approvers]:
        session.memo["shown"] = list({*session.memo.get("shown", ()), *for_approvers})
    reviews = [
        {"action_name": one.tool, "allowed_decisions": _ANSWERS if one.reason == "question" else _VERDICTS}
        for one in shown
    ]
    error = {"error": str(refusal)} if refusal else {}
    return {"action_requests": list(map(_action, shown)), "review_configs": reviews, **error}


async def take_answer(session: Session, scope: Scope, config: RunnableConfig, answer: Any) -> None:
    """Record the decisions in a client's answer to the open questions, or raise `DecisionError`."""
    shown = _shown(scope)
    decisions, has_ids = _decisions(answer, shown, scope.questions.undecided())
    # Stock chat front ends send no ids, but the checkpoint that they show or the interrupt's id.
    is_addressed = config.get("metadata", {}).get("checkpoint_id") or internals.names_interrupts(config["configurable"])
    if not has_ids and not is_addressed and (doubt := _doubt(session.memo, decisions, shown)):
        raise DecisionError(
            f"This approval names no call, and {doubt}. "
            "Send it again with the action's id, the interrupt's id or the checkpoint."
        )
    await take_decisions(session, scope, decisions)


async def take_decisions(session: Session, scope: Scope, decisions: list[Decision]) -> None:
    await decide(scope, decisions, session.place.user, session.is_owner)
    if decisions:
        session.memo["decided"] = list({*session.memo.get("decided", ()), *_approvals(decisions)})
        session.memo["approver"] = None if session.is_owner else id_of(session.place.user)
        if any(one.decision in decisions and one.pending.approvers and not one.ending for one in scope.questions):
            session.memo.pop("shown", None)
        await session.save()


def _doubt(memo: Memo, decisions: list[Decision], shown: list[Pending]) -> str:
    """Why decisions that go by their order alone could be meant for other questions."""
    if set(_approvals(decisions)).intersection(memo.get("decided", ())):
        return "is the same as an earlier one, so it may have been sent twice"
    approves = any(one.approvers and decision.type != "reject" for one, decision in zip(shown, decisions, strict=True))
    if approves and not {one.id for one in shown}.issuperset(memo.get("shown", ())):
        return "may be meant for one that was shown earlier"
    return ""


def _shown(scope: Scope) -> list[Pending]:
    """The approvals all at once, and after them the tools' own questions one by one.

    A client decides all that it is shown, so what the user has just been asked comes without the deferred calls.
    """
    deferred = {one["slot"] for one in scope.deferred}
    waiting = scope.questions.undecided()
    latest = [one.pending for one in scope.questions if one.decision is None and one.top_slot not in deferred]
    waiting = latest if any(not one.approvers for one in latest) else waiting
    return [one for one in waiting if not _is_tools_own(one)] or waiting[:1]


def _is_tools_own(pending: Pending) -> bool:
    return pending.reason == "question" and pending.choices is None


def _action(pending: Pending) -> dict[str, Any]:
    has_preview = pending.preview and pending.preview != show_arguments(pending.args)
    description = f"{pending.message}\n\n{pending.preview}" if has_preview else pending.message
    known = pending.model_dump(include={"id", "args", "reason", "created", "expires"})
    return {**known, "name": pending.tool, "description": description}


def _approvals(decisions: list[Decision]) -> list[str]:
    return [digest(one.type, one.args, one.value) for one in decisions if one.type != "reject"]


def _decisions(answer: Any, shown: list[Pending], waiting: list[Pending]) -> tuple[list[Decision], bool]:
    """Decisions that name their call by `id`, or one for each call shown, in order. And whether they all had ids."""
    given = answer.get("decisions") if isinstance(answer, dict) else answer
    if _is_tools_own(shown[0]) and not names_calls(answer):
        return [shown[0].answer(answer)], False
    if isinstance(answer, str) and len(shown) == 1 and shown[0].reason == "question":
        return [shown[0].answer(answer)], False
    if not isinstance(given, list) or not all(isinstance(one, dict | Decision) for one in given):
        raise DecisionError('Resume with {"decisions": [{"type": "approve"}, …]}.')
    fields = [one.model_dump() if isinstance(one, Decision) else dict(one) for one in given]
    if not (has_ids := all("id" in one for one in fields)):
        if len(fields) != len(shown):
            raise DecisionError(f"{len(shown)} calls wait, and {len(fields)} decisions came. Give each one's id.")
        fields = [{"id": pending.id, **one} for one, pending in zip(fields, shown, strict=True)]
    for one in fields:
        if one.get("type") == "respond":
            if not isinstance(one.get("message"), str):
                raise DecisionError('A response is {"type": "respond", "message": "…"}.')
            one.update(type="answer", value=one.pop("message"))
        if (action := one.pop("edited_action", None)) is not None:
            tool = next((pending.tool for pending in waiting if pending.id == one["id"]), None)
            if not isinstance(action, dict) or (tool and action.get("name", tool) != tool):
                raise DecisionError("An edit can change a call's arguments, but not its tool.")
            one["args"] = action.get("args")
    return [parse_decision(one) for one in fields], has_ids


def names_calls(answer: Any) -> bool:
    """Whether a client's answer is decisions with ids. Those cannot fall on a question that they were not meant for."""
    given = answer.get("decisions") if isinstance(answer, dict) else None
    if not given or not isinstance(given, list):
        return False
    return all(isinstance(one, Decision) or (isinstance(one, dict) and "id" in one) for one in given)


def parse_decision(given: Any) -> Decision:
    """A decision from itself, its dict or its JSON."""
    try:
        if isinstance(given, str):
            return Decision.model_validate_json(given)
        return Decision.model_validate(vars(given) if isinstance(given, Decision) else given)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, one['loc'])) or 'decision'}: {one['msg']}" for one in error.errors())
        raise DecisionError(f"The decision is malformed. {problems}") from None
