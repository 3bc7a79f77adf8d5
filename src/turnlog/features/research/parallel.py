"""The client for Parallel's Search, which reports usage by SKU, and Entity Search, which reports none.

It calls `POST /v1/search` and the beta `POST /v1beta/findall/entity-search`, and follows the SDK `parallel-web` 1.3.7.
The SDK does not name the SKUs, so those follow other open-source clients.
"""

from pydantic import BaseModel, NonNegativeInt

from turnlog.core.tools.context import ToolContext
from turnlog.features.research.schemas import EXCERPT_CHARS, Domain, Hit, Limit, Name, Person, Query, joined
from turnlog.features.research.settings import ParallelSettings
from turnlog.features.research.vendor import VendorClient

ERROR_PATH = ("error", "message")
ENTITY_SEARCH_BETA = {"parallel-beta": "findall-2025-09-15"}
MIN_MATCH_LIMIT = 5
# Beside the objective, Parallel requires queries of a few words.
KEYWORDS = 5
MAX_QUERY_CHARS = 200


class _ParallelResult(BaseModel):
    url: str
    title: str | None = None
    publish_date: str | None = None
    excerpts: list[str] | None = None


class _SkuUsage(BaseModel):
    name: str
    count: NonNegativeInt


class _ParallelSearch(BaseModel):
    results: list[_ParallelResult]
    usage: list[_SkuUsage] | None = None


class _ParallelEntity(BaseModel):
    name: str
    url: str
    description: str | None = None


class _EntitySearch(BaseModel):
    entities: list[_ParallelEntity]


class Parallel(VendorClient[ParallelSettings]):
    name = "Parallel"

    async def search_company(
        self, ctx: ToolContext, company: Name, objective: Query, domain: Domain | None = None, limit: Limit = 5
    ) -> list[Hit]:
        """Find pages on what you want to know of a company. Its `domain` tells it from others of the same name."""
        queries = [" ".join([company, *objective.split()[:KEYWORDS]]), f"{company} {domain or 'company'}"]
        body = {
            "objective": f"About the company {company}{f' ({domain})' if domain else ''}: {objective}",
            "search_queries": [query[:MAX_QUERY_CHARS] for query in queries],
            "mode": "basic",
            "advanced_settings": {"max_results": limit, "excerpt_settings": {"max_chars_per_result": EXCERPT_CHARS}},
        }
        search = (await self.request(ctx, "/v1/search", body=body)).read(_ParallelSearch, ERROR_PATH)
        used = {item.name: item.count for item in search.usage or ()}
        ctx.report_cost(used.get("sku_search", 1) * self.settings.search_usd)
        ctx.report_cost(used.get("sku_search_additional_results", 0) * self.settings.extra_result_usd)
        return [
            Hit(title=hit.title, url=hit.url, published=hit.publish_date, excerpt=joined(hit.excerpts))
            for hit in search.results[:limit]
        ]

    async def people(self, ctx: ToolContext, wanted: str, limit: int) -> list[Person]:
        body = {"entity_type": "people", "objective": wanted, "match_limit": max(limit, MIN_MATCH_LIMIT)}
        response = await self.request(ctx, "/v1beta/findall/entity-search", body=body, headers=ENTITY_SEARCH_BETA)
        entities = response.read(_EntitySearch, ERROR_PATH).entities
        ctx.report_cost(self.settings.entity_search_usd)
        return [
            Person(name=one.name, url=one.url, about=one.description, vendor="parallel") for one in entities[:limit]
        ]
