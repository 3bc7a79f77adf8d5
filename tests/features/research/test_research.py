import json
import socket

import pytest
from aiohttp import web
from sqlalchemy import select

from tests.features.research.vendors import KEYS, NEWS, NEWS_URL, PROFILE_URL, contact, refusal, reply, scraped
from tests.support.rig import until
from turnlog.core.store.tables import charges
from turnlog.features.research import vendor
from turnlog.testing import call, script
from turnlog.util.errors import ConfigError
from turnlog.util.units import usd

SEARCH = call("search_web", query="Fjord Freight")
RESEARCH = call("search_company", company="Fjord Freight", objective="New depots", domain="fjord.example")
FETCH = call("fetch_page", url=NEWS_URL)
ENRICH = call("enrich_company", domain="Fjord.example")
FIND = call("find_contact", first_name="Ada", last_name="Berg", domain="fjord.example")
HIT = {"title": "News", "url": NEWS_URL, "published": "2026-03-02", "excerpt": NEWS}
MISS = {"found": False}


def results_of(events):
    return [event["data"] for event in events if event["type"] in ("tool_call_completed", "tool_call_failed")]


async def billed(rig, events):
    """Each call's outcome, with what the ledger has for it in dollars."""
    costs = dict(await rig.store.read(lambda tx: tx.all(select(charges.c.charge_id, charges.c.cost_nano_usd))))
    calls = [one["call_id"] for message in events.of("assistant_message") for one in message["calls"]]
    return [(outcome, usd(costs.get(call_id, 0))) for outcome, call_id in zip(events.outcomes, calls, strict=True)]


async def one_call(rig, made):
    (outcome,) = await billed(rig, await rig.run(script(made)))
    return outcome


async def test_each_tool_returns_a_projection_at_its_price(start, vendors):
    research = vendors.settings()
    research["hunter"]["contact_usd"] = 0.03
    rig = await start({"research": research})
    people = {"company": "Fjord Freight", "role": "head of finance", "limit": 1}
    calls = [call("discover_people", **people), call("discover_people", **people, vendor="parallel")]
    events = await rig.run(script([SEARCH, RESEARCH, FETCH, *calls, ENRICH, FIND]))
    ada = {"name": "Ada Berg", "title": None, "company": None, "location": None, "url": PROFILE_URL}
    job = {"title": "CFO", "company": "Fjord Freight", "location": "Oslo"}
    company = {"name": "Fjord Freight", "domain": "fjord.example", "description": "Ships goods along the coast."}
    company |= {"industry": "Marine", "location": "Oslo, Norway", "employees": "11-50", "revenue": None}
    found = {"email": "ab@fjord.example", "verification": "valid", "role_mailbox": False, "confidence": 97}
    assert await billed(rig, events) == [
        ([HIT], 0.006),
        ([HIT], 0.005),
        ({"url": NEWS_URL, "title": "News", "pages_left_out": 0, "markdown": f"# News\n\n{NEWS}"}, 0.005),
        ([ada | job | {"about": NEWS, "vendor": "exa"}], 0.006),
        ([ada | {"about": "At Fjord Freight", "vendor": "parallel"}], 0.005),
        ({"found": True, **company, "founded": 2015}, 0.005),
        (
            {"found": True, **found, "sources": 1, "name": "Ada Berg", "position": "CFO", "company": "Fjord Freight"},
            0.03,
        ),
    ]
    assert all(result["untrusted"] for result in results_of(events))

    empty = [call("search_web", query="nothing"), call("search_company", company="X", objective="nothing")]
    misses = [
        call("enrich_company", domain="no.example"),
        call("find_contact", first_name="B", last_name="C", company="X"),
    ]
    assert await billed(rig, await rig.run(script(empty + misses))) == [([], 0.006), ([], 0.005), (MISS, 0), (MISS, 0)]


async def test_reported_cost_is_charged_and_long_text_is_truncated(start, vendors):
    rig = await start({"research": vendors.settings()})
    long_url = NEWS_URL + "?" + "a" * 300
    vendors.next.append(
        reply(200, {"results": [{"url": long_url, "title": "t\n" * 999, "highlights": ["x" * 9999]}] * 50})
    )
    hits, cost = await one_call(rig, SEARCH)
    assert (len(hits), hits[0]["url"], len(hits[0]["excerpt"]), cost) == (5, long_url, 1000, 0.007)
    assert len(hits[0]["title"]) <= 200
    usage = [{"name": "sku_search", "count": 2}, {"name": "sku_search_additional_results", "count": 3}]
    vendors.next.append(reply(200, {"results": [], "usage": usage}))
    assert await one_call(rig, RESEARCH) == ([], 0.013)
    vendors.next.append(scraped("word " * 20_000, title=["A", "B"], creditsUsed=10, numPages=10, totalPages=14))
    page, cost = await one_call(rig, FETCH)
    assert (page["title"], page["pages_left_out"], cost) == ("A", 4, 0.05)
    assert 10_000 < len(page["markdown"]) < 32 * 1024


async def test_a_contact_reports_its_verification(start, vendors):
    rig = await start({"research": vendors.settings("hunter")})
    for email, status, accept_all, expected in [
        ("Info+web@fjord.example", "accept_all", True, ("accept_all", True)),
        ("sales.emea@fjord.example", "invalid", True, ("invalid", True)),
        ("no-reply@fjord.example", None, True, ("accept_all", True)),
        ("ada.press@fjord.example", "a_new_state", False, ("unknown", False)),
    ]:
        vendors.next.append(contact(email=email, accept_all=accept_all, verification={"status": status}))
        found, _ = await one_call(rig, FIND)
        assert (found["email"], found["verification"], found["role_mailbox"]) == (email, *expected)


async def test_the_models_text_stays_text_and_bad_input_reaches_no_vendor(start, vendors):
    rig = await start({"research": vendors.settings()})
    text = 'Å&api_key=x#%41+"/../\0{0}'
    find = call("find_contact", first_name=text, last_name=text, company=text)
    await rig.run(script([find, call("search_web", query=text, category="news", within_days=7)]))
    finder, search = (asked.sent for asked in vendors.asked)
    assert finder == {"first_name": text, "last_name": text, "company": text}
    assert (search["query"], search["category"], "startPublishedDate" in search) == (text, "news", True)
    bad = [
        *(call("fetch_page", url=url) for url in ("ftp://fjord.example", "https://a:b@fjord.example", "https://[", "")),
        *(call("enrich_company", domain=domain) for domain in (NEWS_URL, "fjord.example&x=1", "fjord")),
        *(call("search_web", **arguments) for arguments in ({"query": " "}, {"query": "a", "limit": 11})),
        call("find_contact", first_name="Ada", last_name="Berg"),
    ]
    assert await billed(rig, await rig.run(script(bad))) == [("invalid_input", 0)] * len(bad)
    assert len(vendors.asked) == 2


def broken_off(request):
    request.transport.close()
    return web.Response()


async def test_a_failure_that_the_model_can_work_around_lets_the_turn_go_on(start, vendors, monkeypatch):
    monkeypatch.setattr(vendor, "MAX_RESPONSE_BYTES", 10_000)
    rig = await start({"research": vendors.settings()})
    for made, answer, expected in [
        (SEARCH, refusal("exa", 400, "Bad filter"), ("invalid_input", 0)),
        (SEARCH, refusal("exa", 403, "Blocked", "PROHIBITED_CONTENT"), ("unavailable", 0)),
        (SEARCH, broken_off, ("unavailable", 0.007)),
        (SEARCH, reply(200, "x" * 10_000), ("unavailable", 0.007)),
        (RESEARCH, web.Response(status=502, text="<html>"), ("retryable_upstream", 0)),
        (FETCH, refusal("firecrawl", 403, "We do not support this site."), ("unavailable", 0)),
        (FETCH, refusal("firecrawl", 200, "No such host", "SCRAPE_DNS_RESOLUTION_ERROR"), ("unavailable", 0)),
        (FETCH, refusal("firecrawl", 500, "Failed", "SCRAPE_ALL_ENGINES_FAILED"), ("unavailable", 0)),
        (FETCH, refusal("firecrawl", 408, "Timed out", "SCRAPE_TIMEOUT"), ("retryable_upstream", 0)),
        (FETCH, scraped("Gone", statusCode=404), ("not_found", 0.005)),
        (FIND, refusal("hunter", 451, "Claimed", "claimed_email"), ("unavailable", 0)),
    ]:
        vendors.next.append(answer)
        events = await rig.run(script(made, "Done."))
        assert (await billed(rig, events), events.answer) == ([expected], "Done."), answer


async def test_a_vendor_that_cannot_be_reached_is_unbilled(start, vendors):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        rig = await start({"research": {"exa": {"base_url": f"http://127.0.0.1:{unused.getsockname()[1]}"}}})
        assert await one_call(rig, SEARCH) == ("retryable_upstream", 0)


async def test_a_refused_key_or_an_unexpected_response_is_a_fault_and_never_a_miss(start, vendors, monkeypatch, caplog):
    for name in KEYS:
        monkeypatch.setenv(f"{name.upper()}_API_KEY", "a-key-that-was-revoked")
    rig = await start({"research": vendors.settings()})
    cases = [
        *((made, None, "KeyRefused", 0) for made in (SEARCH, RESEARCH, FETCH, ENRICH, FIND)),
        (FETCH, refusal("firecrawl", 403, "Request blocked: this API key is restricted"), "KeyRefused", 0),
        (SEARCH, refusal("exa", 402, "No credits", "NO_MORE_CREDITS"), "OutOfCredit", 0),
        (FIND, refusal("hunter", 429, "Usage limit"), "OutOfCredit", 0),
        (ENRICH, web.Response(status=404, text="Not Found"), "UnexpectedAnswer", 0),
        (ENRICH, reply(302, {}, location=f"{vendors.url}/hunter/elsewhere"), "UnexpectedAnswer", 0),
        (FIND, reply(200, {"data": {}}), "UnexpectedAnswer", 0.025),
        (FIND, contact(email="ask reception"), "UnexpectedAnswer", 0.025),
        (SEARCH, web.Response(text="<html>"), "UnexpectedAnswer", 0.007),
    ]
    for made, answer, fault, cost in cases:
        vendors.next.extend([] if answer is None else [answer])
        events = await rig.run(script(made))
        assert (await billed(rig, events), events.types[-1]) == ([("internal_error", cost)], "turn_failed")
        assert fault in results_of(events)[0]["error"]["message"]
    assert len(vendors.asked) == len(cases)
    assert "research.hunter.api_key_env" in caplog.text


async def test_a_rate_limit_is_retried_inside_the_timeout_and_never_billed(start, vendors, monkeypatch):
    monkeypatch.setattr(vendor, "FIRST_PAUSE_S", 0.001)
    rig = await start({"research": vendors.settings()})
    vendors.next.extend(refusal("exa", 429, "Slow down") for _ in range(7))
    assert await one_call(rig, SEARCH) == ([HIT], 0.006)
    vendors.next.append(refusal("hunter", 403, "Slow down"))
    assert (await one_call(rig, FIND))[0]["found"]
    vendors.next.extend([refusal("parallel", 429, "Slow down"), refusal("parallel", 429, "Wait", retry_after="45")])
    assert await one_call(rig, RESEARCH) == ("retryable_upstream", 0)
    assert len(vendors.asked) == 8 + 2 + 2


async def test_calls_past_the_limit_in_flight_wait_and_cost_nothing_until_sent(start, vendors):
    rig = await start({"research": vendors.settings("exa", max_in_flight=2)})
    vendors.answering.clear()
    turns = []
    for thread in "abcd":
        turns.append(await rig.say(script(SEARCH), thread))
        await rig.first(turns[-1], "tool_call_started")
        await until(lambda: len(vendors.asked) >= min(2, len(turns)))
    await rig.cancel(turns[3])
    assert await billed(rig, await rig.finish(turns[3])) == [("cancelled", 0)]
    assert len(vendors.asked) == 2
    await rig.cancel(turns[0])
    assert await billed(rig, await rig.finish(turns[0])) == [("cancelled", 0.007)]
    await until(lambda: len(vendors.asked) == 3)
    vendors.answering.set()
    assert [await billed(rig, await rig.finish(turn)) for turn in turns[1:3]] == [[([HIT], 0.006)]] * 2


async def test_a_call_that_gets_no_slot_in_time_is_unbilled(start, vendors):
    # The tool for people has the longer of the two timeouts, so it keeps Exa's one slot.
    rig = await start(
        {"research": vendors.settings("exa", max_in_flight=1, timeout_s=2) | vendors.settings("parallel")}
    )
    vendors.answering.clear()
    holder = await rig.say(script(call("discover_people", company="Fjord Freight", role="CFO")), "holder")
    await until(lambda: vendors.asked)
    assert await one_call(rig, SEARCH) == ("retryable_upstream", 0)
    vendors.answering.set()
    assert (await rig.finish(holder)).answer


async def test_only_configured_vendors_give_tools_and_their_keys_are_masked(build, start, vendors, monkeypatch, model):
    assert build().tool_names == []
    monkeypatch.setenv("SEARCH_CREDENTIAL", KEYS["parallel"])
    monkeypatch.delenv("PARALLEL_API_KEY")
    rig = await start({"research": vendors.settings("parallel", api_key_env="SEARCH_CREDENTIAL", search_usd=0)})
    assert rig.agents.tool_names == ["research.search_company", "research.discover_people"]
    vendors.next.append(refusal("parallel", 422, f"Bad request for {KEYS['parallel']}"))
    events = await rig.run(script([RESEARCH, call("discover_people", company="Fjord Freight", role="CFO")]))
    assert "Bad request for [redacted]" in json.dumps(events)
    assert KEYS["parallel"] not in json.dumps(model.requests)
    assert events.outcomes[1][0]["vendor"] == "parallel"
    offered = {one["function"]["name"]: one["function"] for one in model.requests[0]["tools"]}
    assert list(offered["research_discover_people"]["parameters"]["properties"]) == ["company", "role", "limit"]

    keyless = {"research": vendors.settings("parallel")}
    with pytest.raises(ConfigError, match=r"research\.parallel\.api_key_env: .* PARALLEL_API_KEY is not set"):
        build(keyless)
    assert build(keyless, run_turns=False).tool_names == rig.agents.tool_names
    with pytest.raises(ConfigError, match=r"research\.exa\.max_inflight: unknown key. Did you mean 'max_in_flight'"):
        build({"research": vendors.settings("exa", max_inflight=1)})
