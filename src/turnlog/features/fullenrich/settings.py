"""The `[fullenrich]` section. The table, even an empty one, switches the tool and its callbacks on."""

from pydantic import Field

from turnlog.core.config.fields import HttpUrl, Name, Seconds
from turnlog.core.config.settings import FeatureSettings
from turnlog.features.research.settings import Price, VendorSettings
from turnlog.util.units import DAY_S


class FullEnrichSettings(VendorSettings):
    api_key_env: Name = Field(default="FULLENRICH_API_KEY", description="The variable that holds the API key.")
    base_url: HttpUrl = Field(default="https://app.fullenrich.com", description="The address, without an API version.")
    credit_usd: Price = Field(
        default=0.06,
        description="The price of a credit. Each call reserves 25 credits, so the default `budget.turn_usd` lets three "
        "wait at once.",
    )
    wait_s: Seconds = Field(default=DAY_S, description="How long to wait for the report.")


class FullEnrichConfig(FeatureSettings):
    fullenrich: FullEnrichSettings | None = Field(
        default=None, description="FullEnrich. The table, even an empty one, turns on `fullenrich.find_emails`."
    )
