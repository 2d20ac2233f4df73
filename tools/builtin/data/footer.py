"""Where a table ends: at the first of its last rows that shows two signs of being no data.

One sign is not enough, since real rows have empty cells, a word for a date, long names, or a blank line above them.
"""

import re

from toolrig.tools.builtin.data.inference import kind_of
from toolrig.tools.builtin.data.shape import SAMPLE, SAYS_TOTAL, Lines, Row, Shape, is_prose, label_of, total_label

_AVERAGE = "average|avg|mean|median|durchschnitt|moyenne|平均[值分数]?|均值"
_ONLY_AVERAGE = re.compile(rf"(?i)(?:{_AVERAGE})\W*")
_SUMMARY = re.compile(
    rf"(?i)\b(?:{_AVERAGE}|highest|lowest|largest|(?:number|end|percentage) of)\b|^(?:count|m(?:in|ax)(?:imum)?)\W*$"
    "|[0-9] ?(?:rows|records|[条笔行页])|平均|最[高低大小]|笔数|占比|以下空白"
)
_COLON = re.compile("[:：]")
_WORD = re.compile(r"[0-9]+|[一-鿿]{1,2}|[^\W\d]+")


def data_rows(lines: Lines, body: list[int], shape: Shape) -> list[int]:
    """The lines of `body` that come before the remarks or the summary that end it. Totals count as rows."""
    sure = next((k for k in reversed(range(len(body))) if _is_plainly_data(lines[body[k]], shape)), 0)
    above = [lines[n] for n in body[max(0, sure - SAMPLE) : sure + 1]]
    end, apart = sure + 1, False
    for k in range(end, len(body)):
        row = lines[body[k]]
        apart = apart or body[k] - body[k - 1] > 1
        if _is_total(row, shape):
            end, apart = k + 1, True
        elif _signs(row, shape, above) + (apart or (end < k and shape.fits(row))) > 1:
            return body[:end]
        elif shape.fits(row):  # a line with no values goes with what follows it
            end = k + 1
    return body


def _is_plainly_data(row: Row, shape: Shape) -> bool:
    is_full = not shape.sparse(row) and not _is_total(row, shape)
    return is_full and (shape.is_keyed(row) or not _signs(row, shape, [])) and len(shape.misfits(row)) < 2


def _is_total(row: Row, shape: Shape) -> bool:
    label = total_label(row)
    is_labelled = bool(SAYS_TOTAL.fullmatch(label)) or bool(label and shape.gaps(row) and not is_prose(label))
    return bool(SAYS_TOTAL.fullmatch(label_of(row))) or (is_labelled and shape.fits(row))


def _signs(row: Row, shape: Shape, above: list[list[str]]) -> int:
    """The ways in which a row is unlike those above it."""
    label, labels = label_of(row), list(map(label_of, above))
    has_gaps = shape.sparse(row) or shape.missing_names(row) > 0 or (shape.gaps(row) > 0 and not shape.fits(row))
    new_gaps = has_gaps and _filled(row) not in map(_filled, above[1:])
    is_long = len(_WORD.findall(label)) > max([3, *(len(_WORD.findall(other)) for other in labels)])
    is_sentence = is_prose(label) and not any(map(is_prose, labels))
    is_remark = has_gaps and (is_sentence and bool(_COLON.search(label)) if shape.fits(row) else is_long or is_sentence)
    is_caption = label.endswith((":", "：")) or bool(_ONLY_AVERAGE.fullmatch(label))
    return new_gaps + len(shape.misfits(row)) + is_remark + bool(_SUMMARY.search(label)) + 2 * is_caption


def _filled(row: Row) -> list[bool]:
    return [kind_of(cell) != "empty" for cell in row]
