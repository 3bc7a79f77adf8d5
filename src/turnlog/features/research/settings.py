"""The `[research]` section. A vendor's table, even an empty one, switches its tools on."""

from typing import Annotated

from pydantic import Field

from turnlog.core.config.fields import Count, HttpUrl, Name, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings

Price = Annotated[float, Field(ge=0, le=100)]


class VendorSettings(Section):
    api_key_env: Name = Field(description="The variable that holds the API key. The server does not start without it.")
    base_url: HttpUrl = Field(description="The vendor's address, without an API version.")
    max_in_flight: Count = Field(
        default=5, description="The most requests at once from one process. Other calls wait in order."
    )
    timeout_s: float = Field(
        default=60,
        gt=0,
        le=600,
        description="The time for one call. Up to half may go to waiting for a slot or a rate limit.",
    )


class ExaSettings(VendorSettings):
    api_key_env: Name = Field(default="EXA_API_KEY", description="The variable that holds the API key.")
    base_url: HttpUrl = Field(default="https://api.exa.ai", description="The address, without an API version.")
    search_usd: Price = Field(default=0.007, description="The price of a search, if Exa reports no cost.")


class ParallelSettings(VendorSettings):
    api_key_env: Name = Field(default="PARALLEL_API_KEY", description="The variable that holds the API key.")
    base_url: HttpUrl = Field(default="https://api.parallel.ai", description="The address, without an API version.")
    search_usd: Price = Field(default=0.005, description="The price of a search.")
    extra_result_usd: Price = Field(
        default=0.001, description="The price of each additional result that Parallel reports."
    )
    entity_search_usd: Price = Field(default=0.005, description="The price of a search for people.")


class FirecrawlSettings(VendorSettings):
    api_key_env: Name = Field(default="FIRECRAWL_API_KEY", description="The variable that holds the API key.")
    base_url: HttpUrl = Field(default="https://api.firecrawl.dev", description="The address, without an API version.")
    credit_usd: Price = Field(
        default=0.005,
        description="The price of a credit. A fetch is charged the credits that Firecrawl reports, or else one. It "
        "reserves 30, the price of the costliest site, or `pdf_pages` + 4 if that is more.",
    )
    pdf_pages: int = Field(
        default=10, gt=0, le=1000, description="The most pages to read of a PDF, at one credit each."
    )


class HunterSettings(VendorSettings):
    api_key_env: Name = Field(default="HUNTER_API_KEY", description="The variable that holds the API key.")
    base_url: HttpUrl = Field(default="https://api.hunter.io", description="The address, without an API version.")
    contact_usd: Price = Field(
        default=0.025,
        description="The price of a contact that is found. Hunter reports no cost, so a free repeat is charged too.",
    )
    company_usd: Price = Field(default=0.005, description="The price of a company that is found.")


class ResearchSettings(Section):
    exa: ExaSettings | None = Field(default=None, description="Exa, for `search_web` and `discover_people`.")
    parallel: ParallelSettings | None = Field(
        default=None, description="Parallel, for `search_company` and `discover_people`."
    )
    firecrawl: FirecrawlSettings | None = Field(default=None, description="Firecrawl, for `fetch_page`.")
    hunter: HunterSettings | None = Field(default=None, description="Hunter, for `enrich_company` and `find_contact`.")

    @property
    def key_variables(self) -> set[str]:
        return {vendor.api_key_env for _, vendor in self if vendor}


class ResearchConfig(FeatureSettings):
    research: ResearchSettings = Field(
        default=defaults_of(ResearchSettings),
        description="Research vendors. A vendor's table, even an empty one, turns its tools on. Prices are in US "
        "dollars, and depend on your plan.",
    )
