import pytest

from toolrig import Registry, toolkits

TRANSLATIONS = {
    "Quel est le montant moyen par produit ?": "What is the average amount by product?",
    "东部的椅子卖了多少钱": "Chairs in the east",
}


async def translate(text, *_):
    return TRANSLATIONS.get(text.strip("Ω文件 "), text)


async def choices(*messages):
    """Each field's possible values, over all the alternatives."""
    guide = Registry(toolkits.data("."))["analyse_data"].handler.guide
    found = {}
    for schema in await guide.schemas(messages, ["sales.csv"], None, translate):
        for name, rules in schema["properties"].items():
            values = [rules["const"]] if "const" in rules else rules.get("enum") or [rules]
            found[name] = [*found.get(name, []), *(one for one in values if one not in found.get(name, []))]
    return found


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("What was the amount in July 2025?", {"period": ["2025-07"], "measure": ["amount"], "group_by": None}),
        ("2025年7月 East 的销售额", {"period": ["2025-07"], "measure": ["amount"]}),
        ("How many chairs were sold?", {"statistic": ["sum"], "measure": ["units"], "filters": [["product = Chair"]]}),
        ("How many orders over 100?", {"statistic": ["count"]}),
        ("Sales other than in the West", {"filters": [["region != West"]]}),
        ("Compare East and West", {"group_by": ["region"], "filters": [["region = East", "region = West"]]}),
        ("The two worst products", {"group_by": ["product"], "top": [-2]}),
        ("The biggest order", {"statistic": ["max"], "group_by": None}),
        ("Average monthly sales", {"statistic": ["sum"], "group_by": ["month"]}),
        ("Which product grew most in September 2025?", {"group_by": ["product"], "period": ["2025-08, 2025-09"]}),
        ("How did sales develop over the year 2025?", {"group_by": ["month"]}),
        ("The median amount per order", {"statistic": ["median"], "group_by": None}),
        ("Analyse the trend", {"group_by": ["month"], "chart": [True], "period": None}),
    ],
)
async def test_what_a_question_spells_out_is_fixed(question, expected):
    found = await choices(f"{question} sales.csv")
    assert {name: found.get(name) for name in expected} == expected


async def test_a_question_in_another_language_is_read_with_its_translation():
    found = await choices("sales.csv Quel est le montant moyen par produit ?")
    assert (found["statistic"], found["group_by"]) == (["average"], ["product"])
    found = await choices("sales.csv 东部的椅子卖了多少钱")
    assert (found["measure"], sorted(found["filters"][0])) == (["amount"], ["product = Chair", "region = East"])


async def test_only_a_follow_up_keeps_the_earlier_choices():
    first = "Average amount of lamps in East in July 2025, in sales.csv"
    found = await choices("What about West?", "And August 2025?", first)
    assert (found["period"], found["statistic"]) == (["2025-08"], ["average"])
    assert sorted(found["filters"][0]) == ["product = Desk lamp", "region = West"]
    assert (await choices("What is the total amount?", first)).keys() == {"statistic", "measure", "table"}
    assert await choices("Thanks!", first) == {}


async def test_a_question_is_translated_with_a_plain_word_for_the_files_name():
    asked = []

    async def note(text, *_):
        asked.append(text)
        return text

    guide = Registry(toolkits.data()).catalogue.get("analyse_data").handler.guide
    await guide.schemas(["sales.csv 里哪个产品最贵？"], ["sales.csv"], None, note)
    assert asked == ["文件 里哪个产品最贵？"]
