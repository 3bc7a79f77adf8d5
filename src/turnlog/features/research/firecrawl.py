"""The client for Firecrawl's scrape API.

Firecrawl fetches the page, never this server, and reports the credits used.

The client calls `POST /v2/scrape`. It follows the SDK `firecrawl-py` 4.55.0, and the server's scrape controller and
billing code in `firecrawl/firecrawl`.
"""

import re

from pydantic import AliasPath, BaseModel, Field, NonNegativeFloat

from turnlog.core.tools.context import ToolContext
from turnlog.core.tools.errors import NotFound, Unavailable
from turnlog.features.research.schemas import Page, PageUrl
from turnlog.features.research.settings import FirecrawlSettings
from turnlog.features.research.vendor import WAITING_SHARE, VendorClient, VendorResponse

# A page is one credit, and so is each page of a PDF. Some sites cost four more, and X costs the most.
SITE_SURCHARGE = 4
MAX_PAGE_CREDITS = 30
MIN_TIMEOUT_MS = 1000

SITE_CODES = ("UNSUPPORTED_SITE", "CRAWL_DENIAL", "unsafe_domain_blocked")
_NOT_SERVED = re.compile(r"not support this site|website is (?:no longer|not currently) supported")


class _Metadata(BaseModel):
    url: str | None = None
    #: A list, where the page has the tag twice.
    title: str | list[str] | None = None
    status: int | None = Field(default=None, validation_alias="statusCode")
    credits: NonNegativeFloat | None = Field(default=None, validation_alias="creditsUsed")
    pages: int | None = Field(default=None, validation_alias="numPages")
    total_pages: int | None = Field(default=None, validation_alias="totalPages")


class _Scrape(BaseModel):
    markdown: str | None = Field(default=None, validation_alias=AliasPath("data", "markdown"))
    metadata: _Metadata = Field(validation_alias=AliasPath("data", "metadata"))


class Firecrawl(VendorClient[FirecrawlSettings]):
    name = "Firecrawl"
    key_header = ("authorization", "Bearer {}")

    @property
    def max_usd(self) -> float:
        return max(MAX_PAGE_CREDITS, self.settings.pdf_pages + SITE_SURCHARGE) * self.settings.credit_usd

    async def fetch_page(self, ctx: ToolContext, url: PageUrl) -> Page:
        """Read the main content of a public web page or PDF, as Markdown."""
        # Firecrawl's timeout is shorter than ours, so that it can report a slow site as the cause.
        timeout_ms = int(0.9 * (1 - WAITING_SHARE) * self.settings.timeout_s * 1000)
        body = {
            "url": url,
            "formats": ["markdown"],
            "onlyMainContent": True,
            "parsers": [{"type": "pdf", "maxPages": self.settings.pdf_pages}],
            "timeout": max(MIN_TIMEOUT_MS, timeout_ms),
        }
        response = await self.request(ctx, "/v2/scrape", body=body)
        if _is_site_error(response):
            raise Unavailable(f"Firecrawl cannot fetch this page. {response.text_at('error')}")
        scrape = response.read(_Scrape, error_path=("error",))
        about = scrape.metadata
        ctx.report_cost((1 if about.credits is None else about.credits) * self.settings.credit_usd)
        # Firecrawl counts a site's error page as a success.
        if about.status and about.status >= 400:
            raise (NotFound if about.status in (404, 410) else Unavailable)(f"The site answered HTTP {about.status}.")
        return Page(
            url=about.url or url,
            title=next(iter(about.title), None) if isinstance(about.title, list) else about.title,
            pages_left_out=max(0, about.total_pages - about.pages) if about.total_pages and about.pages else 0,
            markdown=scrape.markdown or "",
        )


def _is_site_error(response: VendorResponse) -> bool:
    """Whether the site caused the failure. The status cannot show that.

    An unknown host is a 200, a broken site is a 500, and a 403 may be about the key.
    """
    code = response.text_at("code")
    if response.status == 403 and not code:
        return bool(_NOT_SERVED.search(response.text_at("error")))
    return code in SITE_CODES or (code.startswith("SCRAPE_") and code != "SCRAPE_TIMEOUT")
