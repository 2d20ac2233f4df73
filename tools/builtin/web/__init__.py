"""Searching the web and reading its pages."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field
from yarl import URL

from toolrig.tools.builtin.shared.addresses import AddressGuard, web_url
from toolrig.tools.builtin.shared.http import MAX_BYTES
from toolrig.tools.builtin.shared.links import not_echoed, urls_in
from toolrig.tools.builtin.shared.parameters import UNSTATED, Positive, Query
from toolrig.tools.builtin.web.pages import read_page
from toolrig.tools.definition.context import ToolOutput
from toolrig.tools.definition.tool import Tool, tool
from toolrig.tools.environment import extra, setting
from toolrig.tools.errors import ToolConnectionError, ToolNotFoundError, ToolRateLimitError, http_error
from toolrig.tools.safety.redaction import credential
from toolrig.tools.util.concurrency import in_thread


def web(
    allow_hosts: Iterable[str] = (),
    *,
    tavily_api_key: str | None = None,
    tavily_base_url: str | None = None,
    firecrawl_api_key: str | None = None,
    firecrawl_api_url: str | None = None,
    proxy: str | None = None,
    max_bytes: int = MAX_BYTES,
    timeout: float = 30,
) -> list[Tool]:
    """`search_web` and `fetch_page`. Each service argument defaults to the setting of the same name in capitals.

    Args:
        allow_hosts: Hosts that may be private, and that are fetched without asking.
        proxy: An HTTP proxy for `fetch_page`, which ignores HTTPS_PROXY. Defaults to TOOLRIG_WEB_PROXY.
        max_bytes: The largest download, after decompression.
        timeout: Seconds for one attempt.
    """
    guard = AddressGuard(allow_hosts)
    tavily_key = credential(tavily_api_key, "TAVILY_API_KEY")
    tavily_url = (tavily_base_url or setting("TAVILY_BASE_URL") or "").rstrip("/") or None
    firecrawl_key = credential(firecrawl_api_key, "FIRECRAWL_API_KEY")
    firecrawl_url = firecrawl_api_url or setting("FIRECRAWL_API_URL")
    proxy = proxy or setting("TOOLRIG_WEB_PROXY")

    @tool(
        category="web",
        read_only=True,
        untrusted=True,
        timeout=timeout,
        keywords="internet online news latest current 搜索 上网 新闻 最新",
    )
    def search_web(
        query: Query,
        max_results: Annotated[Positive, Field(le=10)] = 5,
        topic: Annotated[Literal["general", "news"], UNSTATED] = "general",
        time_range: Literal["day", "week", "month", "year"] | None = None,
    ) -> ToolOutput:
        """Use to find `max_results` web pages by `topic` and `time_range`. No private data in `query`."""
        from tavily import TavilyClient

        with TavilyClient(api_key=tavily_key, api_base_url=tavily_url) as client:
            client.session.hooks["response"].append(_check_tavily)
            found = client.search(query, max_results=max_results, topic=topic, time_range=time_range, timeout=timeout)
        hits = [
            {
                "title": hit.get("title"),
                "url": hit["url"],
                "date": hit.get("published_date"),
                "text": hit.get("content"),
            }
            for hit in found["results"][:max_results]
        ]
        return ToolOutput(hits, links=not_echoed((hit["url"] for hit in hits), query))

    @tool(
        category="web",
        read_only=True,
        untrusted=True,
        timeout=timeout,
        fetches=guard.unlisted,
        keywords="http https www link site article 网页 网址 链接",
    )
    async def fetch_page(url: str, pages: str | None = None) -> ToolOutput:
        """Use to read the web page at `url`, or a PDF's `pages` (1-5,8)."""
        target = web_url(url)
        if (firecrawl_key or firecrawl_url) and not pages and not guard.lists(target):
            with suppress(ToolNotFoundError, ToolConnectionError):  # Firecrawl may find a host that is blocked here
                await guard.resolve(target)
            text = await in_thread(_scrape, target, firecrawl_key, firecrawl_url, timeout)
            links = urls_in(text)
        else:
            from toolrig.tools.builtin.web.download import download

            reply = await download(target, guard, max_bytes, proxy)
            text, links = await in_thread(read_page, reply, pages)
            if reply.url != target:
                text = f"[Redirected to {reply.url}]\n\n{text}"
        return ToolOutput(text, links=await in_thread(not_echoed, links, target.raw_path_qs))

    return [search_web, fetch_page]


def _check_tavily(response: Any, **_: Any) -> None:
    """Raise before the SDK does, since its errors drop the status and Retry-After."""
    if response.ok:
        return
    message, wait = f"Tavily answered HTTP {response.status_code}: {response.text[:500]}", None
    if response.status_code in (432, 433):
        raise ToolRateLimitError(message, retryable=False, hint="The Tavily plan's credits are used up.")
    if response.status_code == 401 or "Authorization" not in response.request.headers:
        message += " Set TAVILY_API_KEY to a valid key."
        with suppress(ValueError, LookupError, TypeError):
            wait = str(response.json()["error"]["retry_after_seconds"])
    raise http_error(response.status_code, message, response.headers.get("retry-after", wait))


def _scrape(url: URL, key: str | None, address: str | None, timeout: float) -> str:
    with extra("firecrawl"):
        from firecrawl.v2 import FirecrawlClient
        from firecrawl.v2.utils.error_handler import PaymentRequiredError

    client = FirecrawlClient(key, address or "https://api.firecrawl.dev", timeout=timeout, max_retries=0)
    try:
        # Without `max_age`, Firecrawl may answer from a copy that is days old.
        page = client.scrape(str(url), formats=["markdown"], only_main_content=True, max_age=0, auto_resume=False)
    except PaymentRequiredError as error:
        raise ToolRateLimitError(
            str(error), retryable=False, hint="The Firecrawl plan's credits are used up."
        ) from None
    status = page.metadata.status_code if page.metadata else None
    if status and status >= 400:
        raise http_error(status, f"{url} answered HTTP {status}.")
    return page.markdown or "[The page has no text.]"
