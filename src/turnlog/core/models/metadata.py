"""Facts about a model: its prices and context window from the offline `genai-prices` list, and its output limit.

The list is loaded on first use, in a thread. Reasoning counts against the output limit, so a low one gives no answer.
"""

import asyncio
import re
from contextlib import suppress
from datetime import datetime
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from pydantic.alias_generators import to_snake

from turnlog.core.config.models import ModelChoice
from turnlog.core.models.providers import prefix_of
from turnlog.util.json_text import JsonObject
from turnlog.util.network import is_private

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

DEFAULT_OUTPUT_LIMIT = 16_384
_OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# Google and Bedrock have the output limit in a table of options.
_OPTIONS_FIELDS = ("generation_config", "inference_config")
# Providers refuse a limit above the model's own. Neither the price list nor pydantic-ai has these lower ones.
_LOWER_OUTPUT_LIMITS = (
    (r"gpt-3\.5|gpt-4-turbo|gpt-4-\d{4}-preview|gpt-4o-2024-05-13|claude-3-(haiku|sonnet|opus)", 4096),
    (r"gpt-4(-0314|-0613)?$|claude-3[-.]5|gemini-(1\.5|2\.0)|deepseek-chat$", 8192),
)


class PriceListEntry(NamedTuple):
    context_window: int | None = None
    priced: "ModelInfo | None" = None

    def usd(self, input_tokens: int, when: datetime) -> dict[str, Fraction] | None:
        """The prices by the list's own keys. They may depend on the size of the input, the date and the hour."""
        if self.priced is None:
            return None
        prices = vars(self.priced.get_prices(when))
        return {key: _in_tier(price, input_tokens) for key, price in prices.items() if price is not None}


class PriceListLookup:
    def __init__(self, choice: ModelChoice, url: str | None) -> None:
        self._choice = choice
        self._url = url
        # A model on a private host is taken to be self-hosted, so neither a public price nor window applies to it.
        self_hosted = choice.compatible and (url is None or is_private(urlsplit(url).hostname or ""))
        self._listed = PriceListEntry() if self_hosted else None
        self._loading = asyncio.Lock()

    async def read(self) -> PriceListEntry:
        if self._listed is None:
            async with self._loading:
                self._listed = self._listed or await asyncio.to_thread(self._look_up)
        return self._listed

    def _look_up(self) -> PriceListEntry:
        from genai_prices import Usage, calc_price

        name, nothing = self._choice.name, Usage(input_tokens=0)
        with suppress(LookupError):
            if self._choice.compatible:
                model = calc_price(nothing, name, provider_api_url=self._url).model
            else:
                provider = prefix_of(name).removesuffix("-responses")
                model = calc_price(nothing, name.partition(":")[2], provider_id=provider).model
            return PriceListEntry(model.context_window, model)
        if self._choice.compatible:
            # An unknown gateway may charge anything for a known model, but leaves its window as it is.
            with suppress(LookupError):
                return PriceListEntry(calc_price(nothing, name).model.context_window)
        return PriceListEntry()


def _in_tier(price: Any, input_tokens: int) -> Fraction:
    """Past a tier's start, its price applies to every token."""
    if not hasattr(price, "tiers"):
        return Fraction(price)
    return Fraction(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))


def output_limit_of(choice: ModelChoice) -> int:
    return configured_output_limit(choice) or _default_output_limit(choice.name)


def configured_output_limit(choice: ModelChoice) -> int | None:
    """The output limit that the settings give, in `extra_body` or else in `max_output_tokens`."""
    return min(_output_limits_in(choice.extra_body), default=choice.max_output_tokens)


def without_output_limits(body: JsonObject) -> JsonObject:
    """Remove output limits from `extra_body`, where they would replace the lower one that a budget sets."""
    return {
        key: without_output_limits(value) if _holds_options(key, value) else value
        for key, value in body.items()
        if to_snake(key) not in _OUTPUT_LIMIT_FIELDS
    }


def _output_limits_in(body: JsonObject) -> list[int]:
    found = []
    for key, value in body.items():
        if _holds_options(key, value):
            found += _output_limits_in(value)
        elif to_snake(key) in _OUTPUT_LIMIT_FIELDS and isinstance(value, int) and value > 0:
            found.append(value)
    return found


def _holds_options(key: str, value: object) -> bool:
    return to_snake(key) in _OPTIONS_FIELDS and isinstance(value, dict)


def _default_output_limit(name: str) -> int:
    lower = (tokens for models, tokens in _LOWER_OUTPUT_LIMITS if re.search(f"(^|[:/.])({models})", name))
    return next(lower, DEFAULT_OUTPUT_LIMIT)
