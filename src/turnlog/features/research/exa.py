"""The client for Exa's web and people search. Exa reports each search's cost in dollars.

It calls `POST /search`, and follows the SDK `exa-py` 2.30.0 and Exa's page of error codes.
"""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import AliasPath, BaseModel, Field

from turnlog.core.tools.context import ToolContext
from turnlog.core.tools.errors import Unavailable
from turnlog.features.research.schemas import EXCERPT_CHARS, Hit, Limit, Person, Query, joined
from turnlog.features.research.settings import ExaSettings
from turnlog.features.research.vendor import VendorClient
from turnlog.util.json_text import JsonObject

Category = Literal["news", "company", "publication", "financial report"]
Days = Annotated[int, Field(ge=1, le=3650)]

# These come as a 403, and are about the query and not the key.
MODERATION_TAGS = ("CONTENT_FILTER_ERROR", "PROHIBITED_CONTENT")


class _Employment(BaseModel):
    title: str | None = None
    company: str | None = Field(default=None, validation_alias=AliasPath("company", "name"))
    until: str | None = Field(default=None, validation_alias=AliasPath("dates", "to"))


class _ExaEntity(BaseModel):
    type: str = ""
    name: str | None = Field(default=None, validation_alias=AliasPath("properties", "name"))
    location: str | None = Field(default=None, validation_alias=AliasPath("properties", "location"))
    jobs: list[_Employment] | None = Field(default=None, validation_alias=AliasPath("properties", "workHistory"))


class _ExaResult(BaseModel):
    url: str
    title: str | None = None
    published: str | None = Field(default=None, validation_alias="publishedDate")
    highlights: list[str] | None = None
    entities: list[_ExaEntity] | None = None


class _ExaSearch(BaseModel):
    results: list[_ExaResult]
    usd: float | None = Field(default=None, validation_alias=AliasPath("costDollars", "total"))


class Exa(VendorClient[ExaSettings]):
    name = "Exa"

    async def search_web(
        self,
        ctx: ToolContext,
        query: Query,
        category: Category | None = None,
        within_days: Days | None = None,
        limit: Limit = 5,
    ) -> list[Hit]:
        """Search the web. `within_days` keeps to pages published that recently, and does not go with `company`."""
        filters: JsonObject = {"category": category} if category else {}
        if within_days:
            since = datetime.now(UTC) - timedelta(days=within_days)
            filters["startPublishedDate"] = f"{since:%Y-%m-%d}T00:00:00.000Z"
        return [
            Hit(title=hit.title, url=hit.url, published=(hit.published or "")[:10], excerpt=joined(hit.highlights))
            for hit in await self._search(ctx, query, limit, filters)
        ]

    async def people(self, ctx: ToolContext, wanted: str, limit: int) -> list[Person]:
        return [_person(result) for result in await self._search(ctx, wanted, limit, {"category": "people"})]

    async def _search(self, ctx: ToolContext, query: str, limit: int, filters: JsonObject) -> list[_ExaResult]:
        contents = {"highlights": {"maxCharacters": EXCERPT_CHARS}}
        body = {"query": query, "type": "auto", "numResults": limit, "contents": contents, **filters}
        response = await self.request(ctx, "/search", body=body)
        if response.text_at("tag") in MODERATION_TAGS:
            raise Unavailable("Exa's content policy does not allow this search.")
        search = response.read(_ExaSearch, error_path=("error",))
        ctx.report_cost(self.settings.search_usd if search.usd is None else search.usd)
        return search.results[:limit]


def _person(result: _ExaResult) -> Person:
    profile = next((entity for entity in result.entities or () if entity.type == "person"), _ExaEntity())
    job = next((job for job in profile.jobs or () if not job.until), _Employment())
    return Person(
        name=profile.name or result.title,
        title=job.title,
        company=job.company,
        location=profile.location,
        url=result.url,
        about=joined(result.highlights),
        vendor="exa",
    )
