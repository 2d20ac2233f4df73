"""The built-in toolkits. Each is a function that returns a list of tools, and is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolrig.tools.builtin.ask_user import ask_user as ask_user
    from toolrig.tools.builtin.browser import browser as browser
    from toolrig.tools.builtin.calculator import calculator as calculator
    from toolrig.tools.builtin.code import code as code
    from toolrig.tools.builtin.data import data as data
    from toolrig.tools.builtin.database import database as database
    from toolrig.tools.builtin.email import email as email
    from toolrig.tools.builtin.files import files as files
    from toolrig.tools.builtin.http_api import http_api as http_api
    from toolrig.tools.builtin.mcp import mcp as mcp
    from toolrig.tools.builtin.slack import slack as slack
    from toolrig.tools.builtin.telegram import telegram as telegram
    from toolrig.tools.builtin.web import web as web

__all__ = [
    "ask_user",
    "browser",
    "calculator",
    "code",
    "data",
    "database",
    "email",
    "files",
    "http_api",
    "mcp",
    "slack",
    "telegram",
    "web",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # a type checker would let any name pass

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"There is no toolkit {name!r}. There are: {', '.join(__all__)}.")
        return getattr(import_module(f"toolrig.tools.builtin.{name}"), name)
