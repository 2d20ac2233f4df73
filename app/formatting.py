"""Values as a person reads them, in a terminal or a notebook."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from toolrig.texts import Words
from toolrig.tools.calls import is_from_user
from toolrig.tools.safety.untrusted import visible
from toolrig.tools.util.serialise import to_json

if TYPE_CHECKING:
    from markdown_it.token import Token

    from toolrig.facts import RunFacts


def brief(value: object, limit: int = 200) -> str:
    """The start of a value, on one line."""
    whole = value if isinstance(value, str) else to_json(value)
    line = " ".join(whole[: limit * 4].split())
    return line if len(line) <= limit and len(whole) <= limit * 4 else f"{line[: limit - 1]}…"


def visible_json(value: object) -> str:
    """Indented JSON in which hidden characters show as JSON's own escapes, and so are unchanged when read back."""
    plain = to_json(value, indent=True)
    return re.sub("[^\n -~]", lambda c: c[0] if visible(c[0]) == c[0] else json.dumps(c[0])[1:-1], plain)


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def money(amount: float) -> str:
    return f"{amount:,.6f}".rstrip("0").rstrip(".")


def without_schemas(message: str) -> str:
    """An error about arguments, less the JSON schemas that tell a model what each field takes."""
    return re.sub(r"(?m)^(- .*?)\. Expected \{.*$", r"\1", message)


def usage_facts(run: "RunFacts", calls: int, words: Words) -> list[str]:
    usage = run.usage
    facts = [words("thread", thread=run.thread), words("model_turns", n=usage.steps), words("calls", n=calls)]
    facts += [words("tokens", input=usage.input_tokens, output=usage.output_tokens)] * bool(usage.total_tokens)
    return facts + [words("cost", cost=money(usage.cost))] * bool(usage.cost)


def status_of(run: "RunFacts", words: Words) -> str:
    return words("status_reason", status=words(run.status), reason=run.reason) if run.reason else words(run.status)


def why_stopped(reason: str | None, words: Words) -> str:
    return words("stopped_because", why=words(key) if (key := f"stop_{reason}") in words else reason)


def attached(run: "RunFacts", words: Words) -> str:
    """Names the images and files that came with the run's message, if any did."""
    from toolrig.tools.pipeline.attachments import attachments_of

    sent = (one for one in reversed(run.messages) if is_from_user(one) and one.text == run.prompt)
    names = ", ".join(one.name for message in islice(sent, 1) for one in attachments_of(message))
    return names and words("attached", names=brief(names, 400))


def warnings(run: "RunFacts", words: Words) -> list[str]:
    """What the reader of an answer must know about it."""
    unsupported = words("unsupported", n=len(run.unsupported), figures="; ".join(run.unsupported))
    return [unsupported] * bool(run.unsupported) + [words("caution", caution=one) for one in run.cautions]


def visible_markdown(text: str, marked: Collection[str] = ()) -> "list[Token]":
    """Markdown in which nothing hides or loads: an image is its caption, and a link is followed by its address."""
    from markdown_it.token import Token

    from toolrig.tools.util.markdown import parse, plain

    def shown(children: list[Token]) -> Iterator[Token]:
        address = ""
        for child in children:
            if child.type == "image":
                child = Token("text", "", 0, content=plain(child))
            child.content = visible(child.content)  # after parsing, since an entity can spell any character
            yield child
            if child.type == "link_open":
                address = "" if child.markup == "autolink" else str(child.attrs["href"])
                child.attrs.pop("title", None)
            elif child.type == "link_close" and address:
                yield Token("text", "", 0, content=f" ({address})")

    tokens = parse(visible(text.replace("\r\n", "\n")), marked)
    for token in tokens:
        token.info, token.children = visible(token.info), token.children and list(shown(token.children))
    return tokens
