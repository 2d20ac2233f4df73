"""`write_file` and `edit_file`, which change a file only as it was when the call was allowed."""

import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from toolrig.tools.builtin.files.textfile import TextFile
from toolrig.tools.builtin.shared.approved import changed, check_unchanged
from toolrig.tools.builtin.shared.parameters import UNSTATED, Filled
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.definition.asking import HARMLESS
from toolrig.tools.definition.context import CallContext, User
from toolrig.tools.definition.policy import Preview
from toolrig.tools.definition.tool import Tool, tool
from toolrig.tools.errors import ToolArgumentError, ToolPermissionError

_END_OF_A_PART = re.compile(r"\n\[Lines \d+-\d+ of \d+\.(?: Go on with start_line=\d+\.)?\]\Z")
_ON_WINDOWS = threading.Lock()


def writers(shared: Workspace) -> list[Tool]:
    # The writes that were let through because their file was new. Only the latest can still be on their way.
    creations: deque[tuple[Path, int]] = deque(maxlen=10_000)

    def is_creation(file: Path, content: str) -> bool:
        with suppress(ValueError):
            creations.remove((file, hash(content)))
            return True
        return False

    def overwrites(path: str, content: str, user: User | None) -> Any:
        workspace = shared.for_user(user)
        is_creation(file := workspace.resolve(path), content)  # this verdict takes the place of an earlier one
        if os.path.lexists(file):
            return True
        creations.append((file, hash(content)))
        return HARMLESS if workspace.outputs in file.parents else False

    def preview_write(path: str, content: str, user: User | None) -> Preview:
        before = _opened(shared, file := shared.for_user(user).resolve(path))
        return _described(before, _whole(before, content), file.exists())

    def preview_edit(path: str, old: str, new: str, replace_all: bool, user: User | None) -> Preview:
        before = _opened(shared, shared.for_user(user).existing(path))
        return _described(before, before.replaced(old, new, replace_all))

    @tool(
        category="files",
        read_only=False,
        untrusted=False,
        requires_confirmation=overwrites,
        preview=preview_write,
        keywords="create new txt md 新建 保存 写入",
    )
    def write_file(path: Filled, content: str, call: CallContext) -> str:
        """Use to save `content` as the whole text file at `path`."""
        workspace = shared.for_call(call)
        file = workspace.resolve(path)
        if is_creation(file, content) or not os.path.lexists(file):
            before = TextFile(shared.relative(file))
            check_unchanged(call, before.name)
            if not workspace.create(file, data := before.encode(_whole(before, content))):
                raise changed()
        else:
            with _locked(file.parent):
                before = _opened(shared, file)
                check_unchanged(call, before.fingerprint)
                workspace.replace(file, data := before.encode(_whole(before, content)))
        return f"Wrote {before.name} ({len(data):,} bytes)."

    @tool(
        category="files",
        read_only=False,
        untrusted=False,
        requires_confirmation=True,
        preview=preview_edit,
        keywords="change modify update line 修改 替换 改成",
    )
    def edit_file(
        path: str, old: Filled, new: str, call: CallContext, replace_all: Annotated[bool, UNSTATED] = False
    ) -> str:
        """Use to replace exact text `old` with `new` in file `path`, once or `replace_all`."""
        workspace = shared.for_call(call)
        file = workspace.existing(path)
        with _locked(file.parent):
            before = _opened(shared, file)
            check_unchanged(call, before.fingerprint)
            workspace.replace(file, before.encode(before.replaced(old, new, replace_all)))
        return f"Edited {before.name}."

    return [write_file, edit_file]


def _opened(workspace: Workspace, file: Path) -> TextFile:
    name = workspace.relative(file)
    if not os.path.lexists(file):
        if not next(filter(Path.exists, file.parents)).is_dir():
            raise ToolArgumentError(f"{name} cannot be made: part of its path is a file.")
        return TextFile(name)
    loaded = TextFile.load(file, name)
    if not (os.access(file, os.W_OK) and file.stat().st_mode & 0o222):
        raise ToolPermissionError(f"{name} is read-only.")
    return loaded


def _whole(before: TextFile, content: str) -> str:
    if _END_OF_A_PART.search(content[-100:]):
        raise ToolArgumentError(
            "The content is one part of a file, as read_file gave it, so the rest would be lost.",
            hint="Read the whole file with max_lines=1000000, or leave out the line in brackets at the end.",
        )
    return before.with_own_line_ends(content)


def _described(before: TextFile, text: str, exists: bool = True) -> Preview:
    before.encode(text)  # what cannot be saved fails before anybody is asked
    return Preview(
        f"{'Change' if exists else 'Create'} {before.name}\n{before.diff(text)}",
        binds=before.fingerprint if exists else before.name,
    )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """One change at a time in a folder, from any process, with no lock file left among the user's own."""
    if sys.platform == "win32":
        with _ON_WINDOWS:
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, if a fork has made a copy
        os.close(descriptor)
