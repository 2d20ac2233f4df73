"""Which cautions bear on an answer, when the model has mended a query that drew one."""

from collections.abc import Iterator, Sequence

from toolrig.tools.calls import Result
from toolrig.tools.safety.figures import unsupported
from toolrig.tools.safety.figures.evidence import Evidence
from toolrig.tools.safety.figures.spelling import figures_in


def standing(calls: Sequence[Result], answer: str) -> Iterator[str]:
    """The calls' cautions, less those about a query that a later one replaced and that the answer does not rest on."""
    for position, call in enumerate(calls):
        for caution in call.cautions:
            later = (one for one in calls[position + 1 :] if caution not in one.cautions)
            is_mended = caution in _noted(call, "mendable") and any(_replaces(one, call, answer) for one in later)
            if not is_mended or _is_needed(call, calls, answer):
                yield caution


def _noted(call: Result, key: str) -> set[str]:
    """`query_data` notes the files and columns that it `reads`, and which of its cautions are `mendable`."""
    facts = call.artifact
    return set(facts[key]) if isinstance(facts, dict) and facts.keys() >= {"reads", "mendable"} else set()


def _replaces(later: Result, call: Result, answer: str) -> bool:
    """Whether it reads all that the call did, and the answer takes a figure from it that the call lacks."""
    if not _noted(later, "reads") >= _noted(call, "reads"):
        return False
    new, old = (Evidence.of([_source(one)]) for one in (later, call))
    return any(new.holds(figure) and not old.holds(figure) for figure in figures_in(answer))


def _is_needed(call: Result, calls: Sequence[Result], answer: str) -> bool:
    """Whether some figure of the answer has no backing without the call."""
    others = [_source(one) for one in calls if one is not call]
    return unsupported(answer, others) != unsupported(answer, [*others, _source(call)])


def _source(call: Result) -> tuple[str, str]:
    """The result without its notes, in which a caution gives the very figure that the mended query finds."""
    rows, notes, _ = call.view.partition(',"notes":[')
    return rows + "}" * bool(notes), ""
