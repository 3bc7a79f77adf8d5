"""The `[fullenrich]` section. The table, even an empty one, switches the tool and its callbacks on."""

from turnlog.core.config.fields import HttpUrl, Name, Seconds
from turnlog.core.config.settings import FeatureSettings
from turnlog.features.research.settings import Price, VendorSettings
from turnlog.util.units import DAY_S


class FullEnrichSettings(VendorSettings):
    api_key_env: Name = "FULLENRICH_API_KEY"
    base_url: HttpUrl = "https://app.fullenrich.com"
    credit_usd: Price = 0.06
    wait_s: Seconds = DAY_S


class FullEnrichConfig(FeatureSettings):
    fullenrich: FullEnrichSettings | None = None
