"""A downloaded page as Markdown."""

import re
from collections.abc import Sized
from functools import partial
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urljoin

from toolrig.tools.builtin.shared.http import Reply
from toolrig.tools.builtin.shared.links import urls_in
from toolrig.tools.builtin.shared.pdf import read_pdf
from toolrig.tools.errors import ToolArgumentError

if TYPE_CHECKING:
    from lxml.etree import _Element as HtmlElement

LIMITS = {
    "elements": 500_000,
    "levels of nesting": 1000,
    "attributes on one element": 500,
    "table cells": 2_000_000,
    "characters of links": 20_000_000,
}
_MAX_INDENTS = 12

_MARKUP = re.compile(r"\s*<(?:!doctype html|html|head|body)", re.IGNORECASE)
_EARLY_END = re.compile(r"</(?:body|html)>", re.IGNORECASE)
_HIDDEN = re.compile(r"display: ?none|visibility: ?hidden", re.IGNORECASE)
_UNSEEN = "script", "style", "svg", "template", "base", "title", "meta", "link"
_FURNITURE_TAGS = {"nav", "aside", "footer", "header"}
_FURNITURE_ROLES = {"navigation", "complementary", "contentinfo", "banner", "search"}
_FURNITURE_NAMES = re.compile(
    r"(?:^|\s)(?:(?:site|page|top|main|global)[-_]?)?"
    r"(?:nav|navbar|navigation|sidebar|footer|breadcrumbs?|ads?|advert\w*|cookie[-_]?(?:banner|notice|consent|bar))(?:\s|$)"
)


def read_page(reply: Reply, pages: str | None) -> tuple[str, list[str]]:
    """The reply's content as text, with the URLs in it."""
    if reply.body.startswith(b"%PDF-") or reply.content_type == "application/pdf":
        text = read_pdf(reply.body, pages)
        return text, urls_in(text)
    from w3lib.encoding import html_to_unicode

    text = html_to_unicode(reply.headers.get("content-type"), reply.body, url=str(reply.url))[1]
    untyped = reply.content_type == "application/octet-stream"
    if "html" in reply.content_type or (untyped and _MARKUP.match(text)):
        return _markdown(text, str(reply.url))
    if "\0" in text:
        raise ToolArgumentError(f"The URL gives {reply.content_type}, which is not a page, text or a PDF.")
    return text, urls_in(text)


def _markdown(html: str, url: str) -> tuple[str, list[str]]:
    import lxml.etree
    from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

    # Unlike a browser, lxml drops whatever follows </html>, and refuses an empty document.
    markup = f"{_EARLY_END.sub('', html)}<p>".encode()
    # lxml.html would call Python for each element, and take twice as long.
    parser = partial(lxml.etree.HTMLParser, encoding="utf-8", huge_tree=True, remove_comments=True)
    lxml.etree.fromstring(markup, parser(target=cast(Any, _Gauge())))
    page: Any = lxml.etree.fromstring(markup, parser())
    title = " ".join((page.findtext("head/title") or "").split())
    base = urljoin(url, str(page.xpath("string(//base/@href)")))
    _within("characters of links", len(base) * sum(1 for _ in page.iter("a", "img", "video", "audio", "iframe")))
    options = ConversionOptions(
        base_url=base,
        preprocessing=PreprocessingOptions(enabled=False),
        compact_tables=True,
        hidden_content="reachable",
        inline_data_media="alt_text_only",
        sub_symbol="~",
        sup_symbol="^",
    )
    main = lxml.etree.tostring(_main_content(page), method="html", encoding="unicode", with_tail=False)
    result = convert(main, options)
    text = (result.content or "").strip() or "[The page has no text. It may need JavaScript, and so a browser.]"
    links = [link.href for link in result.metadata.links] + urls_in(text)
    return (text if title in text[:1000] else f"# {title}\n\n{text}"), links


class _Gauge:
    """A parser target that refuses a page before its tree is built."""

    elements = depth = 0

    def start(self, tag: str, attributes: Sized) -> None:
        self.elements += 1
        self.depth += 1
        _within("elements", self.elements)
        _within("levels of nesting", self.depth)
        _within("attributes on one element", len(attributes))

    def end(self, tag: str) -> None:
        self.depth -= 1

    def close(self) -> None:
        pass


def _within(what: str, count: int) -> None:
    if count > LIMITS[what]:
        raise ToolArgumentError(f"The page cannot be read: it has more than {LIMITS[what]:,} {what}.")


def _main_content(page: Any) -> Any:
    """Drop only what the page itself marks as furniture. Guessing from the density of text loses tables and lists."""
    from lxml.etree import strip_attributes, strip_elements

    strip_elements(page, *_UNSEEN, with_tail=False)
    mains = [main for main in page.xpath("//*[self::main or @role='main'][not(@hidden)]") if len(main) or main.text]
    root = mains[0] if len(mains) == 1 else page
    half = _length(root) / 2
    waiting = [(element, 0) for element in root]
    while waiting:
        element, indents = waiting.pop()
        # On most of the page, "sidebar" only names the layout, and a script undoes "hidden".
        if _is_furniture(element) and _length(element) < half:
            element.tag = "furniture"
            continue
        indents += element.tag in ("blockquote", "li", "dd")
        if indents > _MAX_INDENTS and element.tag in ("blockquote", "li", "dd"):
            element.tag = "div"  # each level would lengthen every line below it
        waiting.extend((child, indents) for child in element)
    strip_elements(root, "furniture", with_tail=False)
    strip_attributes(root, "title")
    for link in root.xpath(".//a[ancestor::pre or starts-with(@href, '#') or starts-with(@href, 'javascript:')]"):
        link.tag = "span"
    _within("table cells", sum(map(_cells, root.iter("table"))))
    return root


def _length(element: Any) -> float:
    return float(element.xpath("string-length()"))


def _is_furniture(element: "HtmlElement") -> bool:
    if _HIDDEN.search(element.get("style", "")) or element.get("hidden") is not None:
        return bool(element.get("role") != "tabpanel")
    if element.tag in _FURNITURE_TAGS:
        inside_text = (
            element.tag != "nav" and next(element.iterancestors("article", "section", "main"), None) is not None
        )
        return not inside_text and not (element.tag == "header" and element.find("h1") is not None)
    names = f"{element.get('class', '')} {element.get('id', '')}".lower()
    named = element.tag in ("div", "ul") and _FURNITURE_NAMES.search(names)
    return bool(named) or element.get("role") in _FURNITURE_ROLES


def _cells(table: "HtmlElement") -> int:
    """The size of the grid, which spans and one wide row can make far larger than the markup."""
    rows = table.findall("tr") + table.findall("*/tr")
    widths = (
        sum(int(span) if (span := cell.get("colspan", "")[:4]).isdecimal() else 1 for cell in row) for row in rows
    )
    return len(rows) * max(widths, default=0)
