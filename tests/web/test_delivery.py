"""A message arrives once, and every view of a thread is the same, after network and server failures."""

import asyncio

from playwright.async_api import expect

from tests.support.rig import until
from turnlog.testing import call, script

SENDS = "**/v1/threads/*/turns"
HELD = script({"text": ["one ", "two"], "hold": "end"})


async def test_a_reload_in_mid_answer_and_a_second_tab_show_what_was_live(tab, open_tab, model):
    await tab.send(script(call("lookup", key="k"), {"text": ["one ", "two"], "hold": "end"}))
    await expect(tab.replies).to_have_text(["one two"])
    live = await tab.snapshot()

    await tab.page.reload()
    second = await open_tab(tab.thread)
    for view in (tab, second):
        await expect(view.replies).to_have_text(["one two"])
        assert await view.snapshot() == live

    model.release("end")
    await second.send("again")
    for view in (tab, second):
        await view.settled("one two", "ok")
    assert await tab.snapshot() == await second.snapshot()


async def test_an_answer_continues_after_the_server_is_killed(tab, killable, model):
    await tab.send(HELD)
    await expect(tab.replies).to_have_text(["one two"])
    killable.kill()
    await expect(tab.text("The server cannot be reached")).to_be_visible()

    await killable.start()
    await until(lambda: len(model.requests) == 2)
    model.release("end")
    await tab.settled("one two")
    await expect(tab.text("The server cannot be reached")).to_be_hidden()
    await expect(tab.bubbles).to_have_count(1)


async def test_a_lost_admission_response_makes_one_turn(tab, server):
    keys = []

    async def lose_the_first_answer(route):
        keys.append(route.request.headers["idempotency-key"])
        response = await route.fetch()
        await (route.abort() if len(keys) == 1 else route.fulfill(response=response))

    # With the log out of reach, only a retry can tell the app that the message arrived.
    await tab.page.route("**/events?*", lambda route: route.abort())
    await tab.page.route(SENDS, lose_the_first_answer)
    await tab.send("hello")
    await until(lambda: len(keys) == 2)
    await tab.page.unroute("**/events?*")

    await tab.settled("ok")
    await expect(tab.bubbles).to_have_text(["hello"])
    assert [message["key"] for message in (await server.log(tab.thread)).of("user_message")] == keys[:1] == keys[1:]


async def test_an_undelivered_message_keeps_its_key_across_a_reload(tab, server):
    keys = set()

    async def drop(route):
        keys.add(route.request.headers["idempotency-key"])
        await route.abort()

    await tab.page.clock.install()
    await tab.page.route(SENDS, drop)
    await tab.send("hello")
    await expect(tab.bubbles).to_have_text(["hello"])
    await tab.go("New chat")
    await tab.page.reload()
    while not await tab.chats.count():
        await tab.page.clock.fast_forward(1000)  # past the delays between attempts
    await tab.go("hello")
    await expect(tab.text("Not delivered · Resend")).to_be_visible()

    await tab.page.unroute(SENDS)
    await tab.press("Resend")
    await tab.settled("ok")
    assert [message["key"] for message in (await server.log(tab.thread)).of("user_message")] == list(keys)


async def test_a_stop_before_admission_answers_cancels_that_turn_and_a_refusal_shows(tab, server):
    stopped = asyncio.Event()

    async def hold(route):
        await stopped.wait()
        await route.continue_()

    await tab.page.route(SENDS, hold)
    await tab.send(HELD)
    await tab.press("Stop")
    await expect(tab.text("Stopping…")).to_be_visible()
    stopped.set()
    await expect(tab.transcript.get_by_text("Stopped")).to_be_visible()
    assert (await server.log(tab.thread)).types[-1] == "turn_cancelled"

    refusal = {"code": "forbidden", "detail": "You may not."}
    await tab.page.route("**/cancel", lambda route: route.fulfill(status=403, json=refusal))
    await tab.send(HELD)
    await tab.press("Stop")
    await expect(tab.page.get_by_role("alert")).to_contain_text("Not stopped. You may not.")


async def test_a_busy_thread_is_steered_queued_on_and_interrupted_while_another_works(tab, server):
    await server.say(HELD, "other")
    await tab.send(HELD)
    await expect(tab.replies).to_have_text(["one two"])

    on_busy = tab.page.get_by_label("While the agent is busy")
    await on_busy.select_option("steer")
    await tab.send("steering")
    await expect(tab.text("Steered this turn")).to_be_visible()
    await on_busy.select_option("queue")
    await tab.send(script("second"))
    await expect(tab.turns.last).to_contain_text("Queued")
    await on_busy.select_option("interrupt")
    await tab.send(script("third"))

    await tab.settled("one two", "third", "second")
    await tab.page.reload()
    await tab.settled("one two", "third", "second")
    await expect(tab.turns.first).to_contain_text("Interrupted")
    await tab.page.locator("a[href='#/chat/other']").click()
    await expect(tab.replies).to_have_text(["one two"])
    await expect(tab.button("Stop")).to_be_visible()


async def test_more_streaming_tabs_than_connections_starve_no_request(server, open_tab):
    await server.run("hello")
    tabs = [await open_tab("t") for _ in range(7)]
    await server.say(HELD)
    for tab in tabs[:6]:
        await expect(tab.button("Stop")).to_be_visible()

    await tabs[-1].send("queued")
    await expect(tabs[-1].turns).to_have_count(3)
    await tabs[-1].press("Stop")
    await tabs[0].settled("ok", "one two", "ok")
