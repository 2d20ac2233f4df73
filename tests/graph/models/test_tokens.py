import random

import pytest

from toolrig.graph.models.tokens import tokens_in, within


@pytest.mark.parametrize(
    ("text", "tokens"), [("word" * 100, 100), ("1234" * 100, 400), ("销售" * 100, 200), ("{}" * 100, 100)]
)
def test_digits_signs_and_chinese_count_for_more_than_letters(text, tokens):
    assert tokens <= tokens_in(text) <= tokens + 1


@pytest.mark.parametrize("seed", range(50))
def test_a_text_is_cut_to_its_tokens_however_dense_its_parts(seed):
    chance = random.Random(seed)
    text = "".join(chance.choice(["word ", "7", "销", "😀"]) * chance.randrange(2000) for _ in range(4))
    tokens = chance.randrange(20, 3000)
    cut = within(text, tokens)
    assert tokens_in(cut) <= tokens and cut[:3] == text[:3] and (cut == text) == (tokens_in(text) <= tokens)
