"""A local stand-in for Exa, Parallel, Firecrawl and Hunter, after the sources that their clients name.

It knows one company, fjord.example, and Ada Berg who works there. A search that holds "nothing" finds nothing.
"""

import asyncio
from collections import deque
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import TestServer

KEYS = {vendor: f"{vendor}-key-0123456789abcdef" for vendor in ("exa", "parallel", "firecrawl", "hunter")}
ENVIRONMENT = {f"{vendor.upper()}_API_KEY": key for vendor, key in KEYS.items()}

NEWS_URL, PROFILE_URL = "https://fjord.example/news", "https://people.example/ada-berg"
NEWS = "Fjord Freight opens a depot in Bergen."


class Asked(NamedTuple):
    path: str
    sent: dict


def reply(status, body, **headers):
    return web.json_response(body, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})


def refusal(vendor, status, words, code="", **headers):
    """An error in the vendor's own form."""
    bodies = {
        "exa": {"requestId": "r1", "error": words, "tag": code},
        "parallel": {"type": "error", "error": {"ref_id": "r1", "message": words}},
        "firecrawl": {"success": False, "error": words} | ({"code": code} if code else {}),
        "hunter": {"errors": [{"id": code or "error", "code": status, "details": words}]},
    }
    return reply(status, bodies[vendor], **headers)


class Vendors:
    def __init__(self):
        self.url = ""
        self.asked = []
        #: Responses, or functions of the request, that are given in place of the usual ones.
        self.next = deque()
        #: Clear it to hold every answer back.
        self.answering = asyncio.Event()
        self.answering.set()

    def settings(self, *names, **options):
        """The `[research]` section for these vendors, or for all."""
        return {name: {"base_url": f"{self.url}/{name}", **options} for name in names or KEYS}

    async def handle(self, request):
        vendor, path = request.match_info["vendor"], "/" + request.match_info["path"]
        sent = await request.json() if request.method == "POST" else dict(request.query)
        self.asked.append(Asked(path, sent))
        await self.answering.wait()
        if self.next:
            given = self.next.popleft()
            return given if isinstance(given, web.Response) else given(request)
        if (route := ROUTES.get((vendor, request.method, path))) is None:
            return web.Response(status=404, text="Not Found")
        header, form = ("x-api-key", "{}") if vendor in ("exa", "parallel") else ("authorization", "Bearer {}")
        if request.headers.get(header) != form.format(KEYS[vendor]):
            return refusal(vendor, 401, "Invalid API key")
        return route(sent, request.headers)


@asynccontextmanager
async def serve_vendors():
    vendors, app = Vendors(), web.Application()
    app.router.add_route("*", "/{vendor}/{path:.*}", vendors.handle)
    async with TestServer(app) as server:
        vendors.url = f"http://127.0.0.1:{server.port}"
        try:
            yield vendors
        finally:
            vendors.answering.set()


def exa_search(sent, headers):
    if sent.get("category") in ("people", "company") and "startPublishedDate" in sent:
        return refusal("exa", 400, "This category does not support date filters", "INVALID_REQUEST")
    result = {"id": NEWS_URL, "url": NEWS_URL, "title": "News", "publishedDate": "2026-03-02T00:00:00.000Z"}
    if sent.get("category") == "people":
        jobs = [
            {"title": "Analyst", "dates": {"from": "2015-01-01", "to": "2020-01-01"}, "company": {"name": "Old Bank"}},
            {"title": "CFO", "dates": {"from": "2020-02-01", "to": None}, "company": {"name": "Fjord Freight"}},
        ]
        properties = {"name": "Ada Berg", "location": "Oslo", "workHistory": jobs}
        entity = {"id": "p1", "type": "person", "version": 1, "properties": properties}
        result = {"id": PROFILE_URL, "url": PROFILE_URL, "title": "Ada Berg | CFO", "entities": [entity]}
    if sent.get("contents", {}).get("highlights"):
        result |= {"highlights": [NEWS], "highlightScores": [0.9]}
    results = [] if "nothing" in sent["query"] else [result]
    return reply(200, {"requestId": "r1", "results": results, "costDollars": {"total": 0.006}})


def parallel_search(sent, headers):
    if not sent.get("search_queries") or sent.keys() & {"max_results", "source_policy", "fetch_policy"}:
        return refusal("parallel", 422, "Request validation error")
    result = {"url": NEWS_URL, "title": "News", "publish_date": "2026-03-02", "excerpts": [NEWS]}
    results, usage = [] if "nothing" in sent["objective"] else [result], [{"name": "sku_search", "count": 1}]
    return reply(200, {"search_id": "s1", "session_id": "s1", "results": results, "usage": usage, "warnings": None})


def parallel_entities(sent, headers):
    if sent["entity_type"] != "people" or not 5 <= sent["match_limit"] <= 1000 or "parallel-beta" not in headers:
        return refusal("parallel", 422, "Request validation error")
    people = [{"name": name, "url": PROFILE_URL, "description": "At Fjord Freight"} for name in ("Ada Berg", "Bo Lie")]
    return reply(200, {"entity_set_id": "e1", "entities": [] if "nothing" in sent["objective"] else people})


def scraped(markdown, **metadata):
    metadata = {"statusCode": 200, "creditsUsed": 1, "scrapeId": "s1"} | metadata
    return reply(200, {"success": True, "data": {"markdown": markdown, "metadata": metadata}})


def firecrawl_scrape(sent, headers):
    if not sent["url"].startswith("https://fjord.example"):
        return refusal("firecrawl", 200, "DNS resolution failed", "SCRAPE_DNS_RESOLUTION_ERROR")
    return scraped(f"# News\n\n{NEWS}", title="News", sourceURL=sent["url"], url=sent["url"])


def hunter_company(sent, headers):
    if sent["domain"] != "fjord.example":
        return refusal("hunter", 404, "The domain does not exist in our database", "not_found")
    company = {
        "id": "c1",
        "name": "Fjord Freight",
        "domain": "fjord.example",
        "site": {"emailAddresses": ["info@fjord.example"]},
        "category": {"sector": "Industrials", "industry": "Marine"},
        "description": "Ships goods along the coast.",
        "foundedYear": 2015,
        "location": "Oslo, Norway",
        "metrics": {"employees": "11-50", "estimatedAnnualRevenue": None},
    }
    return reply(200, {"data": company, "meta": {"domain": sent["domain"]}})


def contact(**fields):
    empty = dict.fromkeys(["first_name", "last_name", "email", "score", "domain", "accept_all", "position", "company"])
    return reply(200, {"data": empty | {"sources": [], "verification": {"date": None, "status": None}} | fields})


def hunter_finder(sent, headers):
    employer = sent.get("domain") or sent.get("company")
    if not (employer and sent.get("first_name") and sent.get("last_name")):
        return refusal("hunter", 400, "A required parameter is missing", "wrong_params")
    name = {"first_name": sent["first_name"], "last_name": sent["last_name"]}
    if tuple(name.values()) != ("Ada", "Berg") or employer not in ("fjord.example", "Fjord Freight"):
        return contact(**name)
    return contact(
        **name,
        email="ab@fjord.example",
        score=97,
        position="CFO",
        company="Fjord Freight",
        phone_number="+47 5550 0100",
        sources=[{"domain": "fjord.example", "uri": NEWS_URL}],
        verification={"date": "2026-03-02", "status": "valid"},
    )


ROUTES = {
    ("exa", "POST", "/search"): exa_search,
    ("parallel", "POST", "/v1/search"): parallel_search,
    ("parallel", "POST", "/v1beta/findall/entity-search"): parallel_entities,
    ("firecrawl", "POST", "/v2/scrape"): firecrawl_scrape,
    ("hunter", "GET", "/v2/companies/find"): hunter_company,
    ("hunter", "GET", "/v2/email-finder"): hunter_finder,
}
