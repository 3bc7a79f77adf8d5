from fractions import Fraction

import pytest

from tests.core.models.server import stream
from tests.core.models.talk import ask
from tests.core.models.wire import ANTHROPIC
from turnlog.core.config.models import ModelChoice, ModelSettings
from turnlog.core.models.messages import Quote, Usage
from turnlog.core.models.metadata import PriceListLookup
from turnlog.core.models.pricing import Pricing, ReportedUsage

# Listed at 2.50 USD a million tokens in, half that from the cache, and 10 out.
LISTED = ModelChoice(name="openai:gpt-4o-2024-08-06")
COMPATIBLE = ModelChoice(name="gpt-4o-2024-08-06", compatible=True)
UNKNOWN = ModelChoice(name="openai:never-heard-of")
# Listed at 3 in, 3.75 into the cache and 15 out; past 200,000 tokens, at 6, 7.50 and 22.50.
TIERED = ModelChoice(name="anthropic:claude-sonnet-4-5")
TOKENS = {"input_tokens": 1000, "output_tokens": 100}


def rates(of_input=None, of_output=None, **more):
    return ModelSettings(input_usd_per_mtok=of_input, output_usd_per_mtok=of_output, **more)


CACHING = rates(3, 15, cached_usd_per_mtok=0.3, cache_write_usd_per_mtok=3.75)


@pytest.mark.parametrize(
    ("choice", "url", "settings", "metered", "nano_usd"),
    [
        (LISTED, None, rates(3, 15), ReportedUsage(**TOKENS, reported_usd=9), 4_500_000),
        (LISTED, None, rates(3, 15), ReportedUsage(**TOKENS, cached_tokens=500), 4_500_000),
        (LISTED, None, CACHING, ReportedUsage(**TOKENS, cached_tokens=500, cache_write_tokens=100), 3_225_000),
        (LISTED, None, rates(0, 0), ReportedUsage(**TOKENS), 0),
        (LISTED, None, rates(), ReportedUsage(**TOKENS, reported_usd=0), 0),
        (LISTED, None, rates(), ReportedUsage(**TOKENS), 3_500_000),
        (LISTED, None, rates(), ReportedUsage(**TOKENS, cached_tokens=400), 3_000_000),
        (LISTED, None, rates(), ReportedUsage(**TOKENS, cached_tokens=5000, cache_write_tokens=7), 2_250_000),
        (LISTED, None, rates(1), ReportedUsage(**TOKENS), 2_000_000),
        (LISTED, None, rates(3, 15), ReportedUsage(), None),
        (UNKNOWN, None, rates(), ReportedUsage(**TOKENS), None),
        (UNKNOWN, None, rates(1), ReportedUsage(**TOKENS), None),
        (COMPATIBLE, "https://api.openai.com/v1", rates(), ReportedUsage(**TOKENS), 3_500_000),
        (COMPATIBLE, "https://gateway.example.com/v1", rates(), ReportedUsage(**TOKENS), None),
        (COMPATIBLE, "http://10.0.0.2/v1", rates(), ReportedUsage(**TOKENS), None),
    ],
)
async def test_cost(choice, url, settings, metered, nano_usd):
    usage = await Pricing(settings, PriceListLookup(choice, url)).usage(metered)
    assert usage.cost_nano_usd == nano_usd
    assert usage.unpriced_tokens == (metered.input_tokens + metered.output_tokens if nano_usd is None else 0)


@pytest.mark.parametrize(
    ("choice", "settings", "tokens", "quote"),
    [
        (UNKNOWN, rates(100, 0.0001), 7, Quote(700_000, Fraction(1, 10))),
        (UNKNOWN, rates(0, 0), 7, Quote(0, Fraction(0))),
        (UNKNOWN, CACHING, 1000, Quote(3_750_000, Fraction(15_000))),
        (UNKNOWN, rates(1), 7, None),
        (TIERED, rates(), 1000, Quote(3_750_000, Fraction(15_000))),
        (TIERED, rates(), 300_000, Quote(2_250_000_000, Fraction(22_500))),
    ],
)
async def test_a_quote_is_the_exact_worst_case(choice, settings, tokens, quote):
    assert await Pricing(settings, PriceListLookup(choice, None)).quote(tokens) == quote


@pytest.mark.parametrize("settings", [rates(), rates(0.0007, 0.0003), rates(1 / 3, 0.1 + 0.2), CACHING])
async def test_a_cost_never_exceeds_its_quote(settings):
    pricing = Pricing(settings, PriceListLookup(TIERED, None))
    for tokens in (1, 3, 999, 200_000, 200_001):
        quote = await pricing.quote(tokens)
        for part in ({}, {"cached_tokens": tokens}, {"cache_write_tokens": tokens}):
            usage = await pricing.usage(ReportedUsage(input_tokens=tokens, output_tokens=tokens, **part))
            assert usage.cost_nano_usd <= quote.input_nano_usd + int(tokens * quote.nano_usd_per_output_token)


async def test_an_estimate_says_so_and_is_priced_if_the_model_is(open_model):
    priced = open_model(input_usd_per_mtok=3, output_usd_per_mtok=15)
    assert await priced.estimate(10, 2) == Usage(10, 2, cost_nano_usd=60_000, estimated=True)
    assert await open_model().estimate(10, 2) == Usage(10, 2, unpriced_tokens=12, estimated=True)


async def test_a_providers_reply_is_priced(server, open_model):
    server.will(stream(ANTHROPIC.reply("Hi")))
    assert (await ask(open_model(ANTHROPIC))).usage.cost_nano_usd > 0
