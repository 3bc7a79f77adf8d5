"""The `[research]` section. A vendor's table, even an empty one, switches its tools on."""

from typing import Annotated

from pydantic import Field

from turnlog.core.config.fields import Count, HttpUrl, Name, Section
from turnlog.core.config.settings import FeatureSettings

Price = Annotated[float, Field(ge=0, le=100)]


class VendorSettings(Section):
    api_key_env: Name
    base_url: HttpUrl
    max_in_flight: Count = 5
    timeout_s: Annotated[float, Field(gt=0, le=600)] = 60


class ExaSettings(VendorSettings):
    api_key_env: Name = "EXA_API_KEY"
    base_url: HttpUrl = "https://api.exa.ai"
    search_usd: Price = 0.007


class ParallelSettings(VendorSettings):
    api_key_env: Name = "PARALLEL_API_KEY"
    base_url: HttpUrl = "https://api.parallel.ai"
    search_usd: Price = 0.005
    extra_result_usd: Price = 0.001
    entity_search_usd: Price = 0.005


class FirecrawlSettings(VendorSettings):
    api_key_env: Name = "FIRECRAWL_API_KEY"
    base_url: HttpUrl = "https://api.firecrawl.dev"
    credit_usd: Price = 0.005
    pdf_pages: Annotated[int, Field(gt=0, le=1000)] = 10


class HunterSettings(VendorSettings):
    api_key_env: Name = "HUNTER_API_KEY"
    base_url: HttpUrl = "https://api.hunter.io"
    contact_usd: Price = 0.025
    company_usd: Price = 0.005


class ResearchSettings(Section):
    exa: ExaSettings | None = None
    parallel: ParallelSettings | None = None
    firecrawl: FirecrawlSettings | None = None
    hunter: HunterSettings | None = None

    @property
    def key_variables(self) -> set[str]:
        return {vendor.api_key_env for _, vendor in self if vendor}


class ResearchConfig(FeatureSettings):
    research: ResearchSettings = ResearchSettings()
