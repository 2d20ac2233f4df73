"""Listing, reading, searching and changing the files in one folder."""

import os
from datetime import datetime
from fnmatch import fnmatch
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from toolrig.tools.builtin.files.passages import PassageSearch
from toolrig.tools.builtin.files.textfile import TextFile, split_lines
from toolrig.tools.builtin.files.writing import writers
from toolrig.tools.builtin.shared.office import POWERPOINT, WORD, slide_texts, word_text
from toolrig.tools.builtin.shared.parameters import Positive, Query, Text
from toolrig.tools.builtin.shared.pdf import page_numbers, read_pdf
from toolrig.tools.builtin.shared.workspace import Workspace
from toolrig.tools.definition.context import User
from toolrig.tools.definition.tool import Tool, tool
from toolrig.tools.errors import ToolArgumentError

PAGE_CHARACTERS = 12_000


def files(folder: str | os.PathLike[str] = ".") -> list[Tool]:
    """`list_files`, `read_file`, `search_files`, `write_file` and `edit_file`, confined to a folder."""
    workspace = Workspace(folder)
    return [*_readers(workspace), *writers(workspace)]


def _readers(shared: Workspace) -> list[Tool]:
    index = PassageSearch()

    @lru_cache(maxsize=1)  # paging through a large file decodes it once
    def lines_of(path: Path, *_version: int) -> list[str]:
        if path.suffix.lower() in WORD and path.is_file():
            return split_lines(word_text(path))
        return split_lines(TextFile.load(path, shared.relative(path)).plain)

    @tool(category="files", read_only=True, untrusted=True, keywords="folder directory name size 文件夹 目录 列出")
    def list_files(
        path: Text = ".",
        pattern: Text = "*",
        limit: Annotated[Positive, Field(le=10_000)] = 100,
        user: User | None = None,
    ) -> dict[str, Any]:
        """Use to list `limit` files under `path` (.), by `pattern` (*)."""
        workspace = shared.for_user(user)
        top = workspace.existing(path)
        glob = pattern.lower().replace("**/", "")

        def matches(file: Path) -> bool:
            name = "/" + workspace.relative(file).lower()
            return fnmatch(file.name.lower(), glob) or ("/" in glob and fnmatch(name, f"*/{glob}"))

        found = [top] if top.is_file() else list(islice(filter(matches, workspace.walk(path)), limit + 1))
        listing: dict[str, Any] = {"files": []}
        for file in found[:limit]:
            stat = file.stat()
            modified = datetime.fromtimestamp(stat.st_mtime).isoformat(" ", "minutes")
            listing["files"].append({"path": workspace.relative(file), "bytes": stat.st_size, "modified": modified})
        if folders := [workspace.relative(child) for child in workspace.children(top) if child.is_dir()]:
            listing["folders"] = folders[:limit]
        if max(len(found), len(folders)) > limit:
            listing["note"] = f"Only the first {limit} are listed. Give a path, a pattern or a higher limit."
        return listing

    @tool(
        category="files",
        read_only=True,
        untrusted=True,
        timeout=60,
        keywords="open show content txt md PDF Word docx PowerPoint pptx slides 读取 打开 内容 文档",
    )
    def read_file(
        path: str,
        start_line: Positive = 1,
        max_lines: Positive | None = None,
        pages: Text | int | None = None,
        user: User | None = None,
    ) -> str:
        """Use to read a text or document at `path`, in parts: `max_lines` from `start_line`, or `pages` (1-5,8)."""
        file = shared.for_user(user).existing(path)
        if file.suffix.lower() == ".pdf" and file.is_file():
            return read_pdf(file, str(pages or ""))
        if file.suffix.lower() in POWERPOINT and file.is_file():
            return _part(split_lines(_slides(file, str(pages or ""))), start_line, max_lines)
        stat = file.stat()
        lines = lines_of(file, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if pages and str(pages) != "1":
            raise ToolArgumentError(f"{path} is not a PDF, so it has no pages.", hint="Use start_line.")
        return _part(lines, start_line, max_lines)

    @tool(
        category="files",
        read_only=True,
        untrusted=True,
        timeout=120,
        keywords="documents notes mention where 查找 文档 提到",
    )
    def search_files(
        query: Query,
        path: Text = ".",
        limit: Annotated[Positive, Field(le=50)] = 8,
        user: User | None = None,
    ) -> dict[str, Any]:
        """Use to find `limit` passages with the words of `query` under `path` (.)."""
        return index.search(shared.for_user(user), query, path, limit)

    return [list_files, read_file, search_files]


def _slides(file: Path, pages: str) -> str:
    texts = slide_texts(file)
    numbers = page_numbers(pages, len(texts)) if texts else []
    return "\n\n".join(f"[Slide {n} of {len(texts)}]\n{texts[n - 1] or '(No text.)'}" for n in numbers)


def _part(lines: list[str], start_line: int, max_lines: int | None) -> str:
    first, total = start_line - 1, len(lines)
    if first >= max(total, 1):
        raise ToolArgumentError(f"There is no line {start_line}: the file has {total} lines.")
    end = min(first + (max_lines or 1), total)
    size = len(lines[first]) if lines else 0
    while not max_lines and end < total and (size := size + len(lines[end])) <= PAGE_CHARACTERS:
        end += 1
    text = "".join(lines[first:end])
    if end - first == total:
        return text
    more = f" Go on with start_line={end + 1}." if end < total else ""
    return f"{text}\n[Lines {start_line}-{end} of {total}.{more}]"
