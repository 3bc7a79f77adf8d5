"""What the offline list in `genai-prices` says of one model. The list is loaded on first need, in a thread.

MERGED: How many tokens a reply may have. Reasoning and the answer share that allowance, so too few give no answer."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic.alias_generators import to_snake

from turnlog.core.config.models import ModelChoice
from turnlog.core.models.providers import prefix_of
from turnlog.util.json_text import JsonObject
from turnlog.util.network import is_private

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


@dataclass(frozen=True, slots=True)
class Listed:
    context_window: int | None = None
    priced: "ModelInfo | None" = None

    def usd(self, input_tokens: int, when: datetime) -> dict[str, Fraction] | None:
        """The prices by the list's own keys. They may depend on the size of the input, the date and the hour."""
        if self.priced is None:
            return None
        prices = vars(self.priced.get_prices(when))
        return {key: _in_tier(price, input_tokens) for key, price in prices.items() if price is not None}


class Listing:
    def __init__(self, choice: ModelChoice, url: str | None) -> None:
        self._choice = choice
        self._url = url
        # A model on a private host is taken to be self-hosted, so neither a public price nor window applies to it.
        self_hosted = choice.compatible and (url is None or is_private(urlsplit(url).hostname or ""))
        self._listed = Listed() if self_hosted else None
        self._loading = asyncio.Lock()

    async def read(self) -> Listed:
        if self._listed is None:
            async with self._loading:
                self._listed = self._listed or await asyncio.to_thread(self._look_up)
        return self._listed

    def _look_up(self) -> Listed:
        from genai_prices import Usage, calc_price

        name, nothing = self._choice.name, Usage(input_tokens=0)
        with suppress(LookupError):
            if self._choice.compatible:
                model = calc_price(nothing, name, provider_api_url=self._url).model
            else:
                model = calc_price(nothing, name.partition(":")[2], provider_id=prefix_of(name)).model
            return Listed(model.context_window, model)
        if self._choice.compatible:
            # An unknown gateway may charge anything for a known model, but leaves its window as it is.
            with suppress(LookupError):
                return Listed(calc_price(nothing, name).model.context_window)
        return Listed()


def _in_tier(price: Any, input_tokens: int) -> Fraction:
    """Past a tier's start, its price applies to every token."""
    if not hasattr(price, "tiers"):
        return Fraction(price)
    return Fraction(next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base))


DEFAULT_CEILING = 16_384

_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_GOOGLES_OPTIONS = "generation_config"
# Providers refuse a ceiling above the model's own. The price list has none, and pydantic-ai none below the default.
_LOWER_CEILINGS = (
    (r"gpt-3\.5|gpt-4-turbo|gpt-4-\d{4}-preview|gpt-4o-2024-05-13|claude-3-(haiku|sonnet|opus)", 4096),
    (r"gpt-4(-0314|-0613)?$|claude-3[-.]5|gemini-(1\.5|2\.0)|deepseek-chat$", 8192),
)


def ceiling_of(choice: ModelChoice) -> int:
    return set_ceiling(choice) or _known_ceiling(choice.name)


def set_ceiling(choice: ModelChoice) -> int | None:
    """The one that the settings give, in `extra_body` or else in `max_output_tokens`."""
    return min(_ceilings_in(choice.extra_body), default=choice.max_output_tokens)


def without_ceilings(body: JsonObject) -> JsonObject:
    """A ceiling that stayed in `extra_body` would replace the lower one that a budget asks for."""
    return {
        key: without_ceilings(value) if _holds_options(key, value) else value
        for key, value in body.items()
        if to_snake(key) not in _FIELDS
    }


def _ceilings_in(body: JsonObject) -> list[int]:
    found = []
    for key, value in body.items():
        if _holds_options(key, value):
            found += _ceilings_in(value)
        elif to_snake(key) in _FIELDS and isinstance(value, int) and value > 0:
            found.append(value)
    return found


def _holds_options(key: str, value: object) -> bool:
    return to_snake(key) == _GOOGLES_OPTIONS and isinstance(value, dict)


def _known_ceiling(name: str) -> int:
    lower = (tokens for models, tokens in _LOWER_CEILINGS if re.search(f"(^|[:/])({models})", name))
    return next(lower, DEFAULT_CEILING)
