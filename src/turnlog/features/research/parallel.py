"""The client for Parallel's Search, which reports usage by SKU, and Entity Search, which reports none."""

from pydantic import BaseModel, NonNegativeInt

from turnlog.core.tools.context import ToolContext
from turnlog.features.research.schemas import EXCERPT_CHARS, Domain, Hit, Limit, Name, Person, Query, joined
from turnlog.features.research.settings import ParallelSettings
from turnlog.features.research.vendor import Vendor

COMPLAINT_AT = ("error", "message")
ENTITY_SEARCH_BETA = {"parallel-beta": "findall-2025-09-15"}
MIN_MATCH_LIMIT = 5
# Beside the objective, Parallel requires queries of a few words.
KEYWORDS = 5
MAX_QUERY_CHARS = 200


class _Result(BaseModel):
    url: str
    title: str | None = None
    publish_date: str | None = None
    excerpts: list[str] | None = None


class _Used(BaseModel):
    name: str
    count: NonNegativeInt


class _Search(BaseModel):
    results: list[_Result]
    usage: list[_Used] | None = None


class _Entity(BaseModel):
    name: str
    url: str
    description: str | None = None


class _EntitySearch(BaseModel):
    entities: list[_Entity]


class Parallel(Vendor[ParallelSettings]):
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
        search = (await self.ask(ctx, "/v1/search", body=body)).read(_Search, COMPLAINT_AT)
        used = {item.name: item.count for item in search.usage or ()}
        ctx.report_cost(used.get("sku_search", 1) * self.settings.search_usd)
        ctx.report_cost(used.get("sku_search_additional_results", 0) * self.settings.extra_result_usd)
        return [
            Hit(title=hit.title, url=hit.url, published=hit.publish_date, excerpt=joined(hit.excerpts))
            for hit in search.results[:limit]
        ]

    async def people(self, ctx: ToolContext, wanted: str, limit: int) -> list[Person]:
        body = {"entity_type": "people", "objective": wanted, "match_limit": max(limit, MIN_MATCH_LIMIT)}
        answer = await self.ask(ctx, "/v1beta/findall/entity-search", body=body, headers=ENTITY_SEARCH_BETA)
        entities = answer.read(_EntitySearch, COMPLAINT_AT).entities
        ctx.report_cost(self.settings.entity_search_usd)
        return [
            Person(name=one.name, url=one.url, about=one.description, vendor="parallel") for one in entities[:limit]
        ]
