"""A question from the model to the user, for which the run waits."""

from typing import Any

from toolrig.tools.decisions import ASK_USER, Query
from toolrig.tools.definition.tool import Tool, tool
from toolrig.tools.errors import ToolArgumentError

MAX_CHOICES = 20


def ask_user() -> list[Tool]:
    """`ask_user`: the run waits with the reason "question", and `pending.answer(text)` is the call's result."""

    @tool(name=ASK_USER, read_only=True, untrusted=False)
    async def ask(question: str, choices: list[str] | None = None) -> Any:
        """Use to ask the user a `question`, with any `choices`."""
        from langgraph.types import interrupt

        offered = [one for one in dict.fromkeys(map(str.strip, choices or ())) if one]
        if not question.strip():
            raise ToolArgumentError("The question is empty.")
        if len(offered) > MAX_CHOICES:
            raise ToolArgumentError(f"A question can have {MAX_CHOICES} choices at most, and this has {len(offered)}.")
        return interrupt(Query(question.strip(), offered))

    return [ask]
