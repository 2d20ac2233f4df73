"""What only the user can settle about the data behind an answer.

Each check asks its tables a question, whose answer is kept. Only if they have the flaw does it run the query again
without it, to see whether this answer is affected. A caution's words do not depend on the query, so that a run of
queries gives it once.
"""

from toolrig.tools.builtin.data.cautions import columns, joins, rows, time
from toolrig.tools.builtin.data.cautions.inquiry import Inquiry

_MOST = 8  # of each kind
_OF_DATA = (
    rows.from_reading,
    rows.duplicates,
    rows.hidden,
    columns.missing_from_files,
    columns.blank_continuations,
    time.incomplete_periods,
)
_OF_QUERY = rows.other_tables, columns.currencies, columns.empty_operands, columns.spellings, time.last_day


def about_data(inquiry: Inquiry) -> list[str]:
    """These stay true whatever is asked next. If a later query leaves out the duplicates, the user must still know."""
    found = (caution for view in inquiry.views for check in _OF_DATA for caution in check(inquiry, view))
    return list(dict.fromkeys(found))[:_MOST]


def about_query(inquiry: Inquiry) -> list[str]:
    """These say what this query lost or mixed up."""
    found = [caution for view in inquiry.views for check in _OF_QUERY for caution in check(inquiry, view)]
    return list(dict.fromkeys([*found, *joins.check(inquiry)] if inquiry.views else []))[:_MOST]
