"""What a tool can tell the agent about a message, before any model is asked."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolrig.prompts import Language
from toolrig.tools.arguments.schemas import Schema
from toolrig.tools.arguments.validation import Arguments
from toolrig.tools.definition.context import User

Translate = Callable[[str, Language, str], Awaitable[str]]  # a text, into a language, with some terms to prefer
TABLE_FILE = re.compile(r"\.(?:csv|tsv|xls[xmb]?|ods|parquet|jsonl|ndjson)(?![a-z\d])", re.IGNORECASE)


@dataclass(frozen=True)
class Briefing:
    """Of a read-only tool that describes tables. The agent calls it for those that a user's message names.

    Attributes:
        calls: The arguments of each call that a message warrants. Its flag asks for the tables that the message may
            mean too, for a model that would not find them itself. It may block.
        summary: From a call's result, a few lines for each table, by its name.
        place: Given an attached table's name and bytes, puts it where the tools can read it, and returns its path.
            It calls its last argument with a file that it has made. It may block.
    """

    calls: Callable[[str, User | None, bool], list[Arguments]]
    summary: Callable[[Any], dict[str, str]]
    place: Callable[[str, bytes, User | None, Callable[[Path], None]], str]


@dataclass(frozen=True)
class Narrowing:
    """Of a tool that a small model is offered only with its choices cut down to those that fit the message.

    Attributes:
        description: All that the model is told of the tool.
        schemas: Given the user's messages, latest first, and the tables that the thread knows, the arguments that
            make sense, as alternatives. With none, the message is not for this tool. It can have the model translate.
    """

    description: Callable[[Language], str]
    schemas: Callable[[Sequence[str], Sequence[str], User | None, Translate], Awaitable[list[Schema]]]
