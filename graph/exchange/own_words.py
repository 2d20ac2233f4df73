"""Which of the user's own sentences a summary quotes, so that a name or a number does not hang on the model's skill."""

import re
from collections.abc import Sequence

from toolrig.graph.models.tokens import tokens_in, within

LONGEST = 80  # tokens of one sentence
OPENING = 3  # sentences, which often say what the whole conversation is for

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
# Each sign that a sentence has makes it likelier to be needed later.
_SIGNS = [
    (4, r"(?i)\b(?:name(?:'s| is|d)|call me|remember|from now on|always|never)\b"),
    (4, "我叫|我姓|名字|叫我|记住|以后|总是|不要"),
    (3, r"\b(?i:I am|I'm|this is) [A-Z]|我是"),
    (3, r"[A-Za-z]-?\d{2}|\d{5}|\d{3}[ -]\d{3}|\w@\w"),  # an id, a telephone number or an address
    (2, r"(?i)\b(?:my|our|I am|I'm|we are|I (?:have|live|prefer|want|need))\b|我的|我们|我住|我要|我喜欢"),
    (1, r"\d"),
]
_QUESTION = re.compile(r"[?？吗呢]\s*$")


def own_words(messages: Sequence[str], tokens: int) -> list[str]:
    """The sentences that fit, in their order. Of those that weigh the same, the first and the last said come first."""
    split = (one.strip() for text in messages for one in _SENTENCE_END.split(within(text, 20 * LONGEST)))
    sentences = list(dict.fromkeys(within(one, LONGEST) for one in split if one))
    weights = [_weight(one) + 3 * (index < OPENING) for index, one in enumerate(sentences)]
    kept = set()
    for index in sorted(range(len(sentences)), key=lambda n: (-weights[n], min(n, 2 * (len(sentences) - n)))):
        if weights[index] > 0 and (size := tokens_in(sentences[index])) <= tokens:
            tokens -= size
            kept.add(index)
    return [sentences[index] for index in sorted(kept)]


def _weight(sentence: str) -> int:
    """A question has had its answer, and a statement may still hold."""
    return sum(weight for weight, sign in _SIGNS if re.search(sign, sentence)) + (
        -1 if _QUESTION.search(sentence) else 1
    )
