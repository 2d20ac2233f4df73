"""The tools of a command: the default toolkits, Python files and MCP servers."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import cloudpickle
from langchain_core.tools import BaseTool

from toolrig import toolkits
from toolrig.cli.options import Options
from toolrig.cli.terminal import note
from toolrig.tools.definition.tool import Tool, ToolLike
from toolrig.tools.environment import setting
from toolrig.tools.errors import ConfigError, ToolrigError
from toolrig.tools.registry import Registry
from toolrig.tools.util.serialise import digest


def load_tools(options: Options) -> list[Tool]:
    """One of the user's tools replaces a built-in one of the same name."""
    found = [one for path in options.tools or () for one in _tools_in(path)]
    remote = [one for path in options.mcp_config or () for one in toolkits.mcp(path)]
    own = Registry({id(one): one for one in (*found, *remote)}.values())
    if options.no_builtins:
        return list(own)
    folder = options.workspace
    builtin = *toolkits.calculator(), *toolkits.files(folder), *toolkits.data(folder), *toolkits.web(), *toolkits.code()
    return [*(one for one in (*builtin, *toolkits.ask_user(), *_email(folder)) if one.name not in own), *own]


def require(registry: Registry, names: Iterable[str], problem: str) -> None:
    """Refuse a name that is neither a tool nor, as it could be with a composite among them, a step."""
    for name in names:
        if name not in registry and not any(one.handler.steps for one in registry):
            raise ConfigError(problem.format(name))


def _email(folder: Path) -> list[Tool]:
    """Offered once a service is set. Settings meant for another program must not stop every command."""
    try:
        return toolkits.email(folder) if setting("SMTP_HOST") or setting("RESEND_API_KEY") else []
    except ToolrigError as error:
        note(f"send_email is left out. {error}", "yellow")
        return []


def _tools_in(path: Path) -> list[ToolLike]:
    module = _import(path.expanduser().resolve())
    names = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])
    values = [getattr(module, name) for name in names]
    groups = [list(value) if isinstance(value, list | tuple | Registry) else [value] for value in values]
    found = [one for group in groups if any(isinstance(one, BaseTool) for one in group) for one in group]
    # `safe = tool(theirs, requires_confirmation=True)` must not leave `theirs` callable beside it.
    wrapped = {one.name for one in found if isinstance(one, Tool)}
    found = [one for one in found if isinstance(one, Tool) or getattr(one, "name", None) not in wrapped]
    functions = [one for one in values if inspect.isfunction(inspect.unwrap(one)) and one.__name__ != "main"]
    if not (found := found or [one for one in functions if one.__module__ == module.__name__]):
        raise ConfigError(f"{path} holds no tools, lists of tools or public functions.")
    return found


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise ConfigError(f"There is no tools file {path}.")
    # Last on the path, so that its neighbours can be imported, but an email.py among them hides nothing.
    sys.path.append(str(path.parent))
    try:
        spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
        if spec and spec.origin == str(path):
            return importlib.import_module(path.stem)
        loader = SourceFileLoader(f"tools_{digest(path)}", str(path))
        if loader.name not in sys.modules:
            spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
            assert spec
            module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            cloudpickle.register_pickle_by_value(module)  # an isolated tool's process cannot import this name
        return sys.modules[loader.name]
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}," if lines else path
        raise ConfigError(f"{where} failed to load: {type(error).__name__}: {error}") from error
