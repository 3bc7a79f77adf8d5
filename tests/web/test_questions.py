"""A tool's forms and pages to visit, and the page of one input."""

from playwright.async_api import expect

from tests.features.mcp_server.clients import call_once, linked_input, text_of
from tests.support.rig import until
from tests.web.examples import FORM
from tests.web.support import Tab
from turnlog.testing import call, script


async def test_a_call_is_approved_and_then_asks_for_a_form_and_a_visit(tab, server):
    page_to_visit = server.url.replace("//", "//bank.example@") + "/healthz?next=1"
    asks = [{"message": "<b>Where</b> to?", "schema": FORM}, {"message": "Pay there.", "url": page_to_visit}]
    await tab.send(script(call("book", asks=asks), "booked"))
    await expect(tab.approval).to_contain_text("Bookings cost money.")
    await tab.press("Approve")

    await expect(tab.question).to_contain_text("<b>Where</b> to?")
    await expect(tab.question).to_contain_text("Never enter a password")
    await tab.press("Send answer")
    await expect(tab.page.get_by_label("Guest")).to_be_focused()
    for label, value in {"Guest": "Ann", "Arrival": "2030-01-02", "Budget": "99.5"}.items():
        await tab.page.get_by_label(label).fill(value)
    for label in ("No", "Sea view", "Breakfast", "Parking"):
        await tab.page.get_by_label(label, exact=True).check()
    await tab.press("Send answer")
    await expect(tab.question).to_contain_text("Extras: choose at most 2.")
    await tab.page.get_by_label("Sauna").uncheck()
    await tab.press("Send answer")

    await expect(tab.page.locator(".address")).to_have_text(page_to_visit)
    await expect(tab.page.locator(".address strong")).to_have_text(server.url.removeprefix("http://"))
    assert tab.page.context.pages == [tab.page]
    async with tab.page.context.expect_page() as opening:
        await tab.go("Open the page")
    assert await (await opening.value).evaluate("opener") is None
    await tab.press("I have finished")

    await tab.settled("booked")
    typed = {"guest": "Ann", "arrival": "2030-01-02", "budget": 99.5, "nights": 2}
    chosen = {"smoking": False, "room": "sea", "floor": "3", "extras": ["Breakfast", "Parking"]}
    assert (await server.log(tab.thread)).outcomes == [[typed | chosen, {}]]
    await expect(tab.turns).to_contain_text("Sea view")
    live = await tab.snapshot()
    await tab.page.reload()
    await tab.settled("booked")
    assert await tab.snapshot() == live


async def test_the_inbox_declines_a_form_and_an_address_that_cannot_be_opened(tab, server):
    await tab.go("Inbox")
    for ask in ({"message": "Who?", "schema": FORM}, {"message": "Go.", "url": "javascript:alert(1)"}):
        turn = await server.say(script(call("book", asks=[ask]), "done"), thread=ask["message"][:2])
        await server.answer_next()
        await server.pending()
        await tab.page.reload()
        await expect(tab.text(ask["message"]).last).to_be_visible()
        await expect(tab.page.get_by_role("link", name="Open the page")).to_be_hidden()
        await tab.press("Decline")
        await expect(tab.text(f"Declined: {ask['message']}")).to_be_visible()
        await server.finish(turn)
    await expect(tab.button("Run it after all")).to_be_hidden()


async def test_an_mcp_clients_link_survives_signing_in_and_follows_its_call(killable, browser, sent):
    asked = linked_input(text_of(await call_once(killable, "mail", {"to": "a", "hang": True})))
    tab = Tab(await browser.new_page())
    await tab.page.goto(f"{killable.url}/#/inputs/{asked['input_id']}")
    await tab.page.get_by_label("Token").fill(killable.token)
    await tab.press("Sign in")
    await expect(tab.approval).to_be_visible()

    await browser.clear_cookies()
    await tab.page.reload()
    await expect(tab.button("Sign in")).to_be_visible()
    await tab.page.goto(f"{killable.url}/?token={killable.token}")
    await tab.press("Approve")
    await until(sent)
    await killable.crash()
    await expect(tab.button("It happened")).to_be_visible()
    assert await tab.accessibility_violations() == []

    await tab.go("From an MCP client")
    await expect(tab.text("It takes no messages")).to_be_visible()
    await tab.press("It happened")
    await expect(tab.calls).to_contain_text("Recorded as done")
    await expect(tab.box.or_(tab.button("Regenerate"))).to_be_hidden()

    await tab.page.goto(f"{killable.url}/#/inputs/input_gone")
    await expect(tab.text("There is no such request")).to_be_visible()
