"""A long thread loads and renders no more than a short one."""

from playwright.async_api import expect

from turnlog.testing import call, script

CALLS_PER_TURN = 48
TURNS = 12

COUNT_CHANGES = """transcript => {
    window.changes = 0;
    const all = {subtree: true, childList: true, attributes: true, characterData: true};
    new MutationObserver(records => { window.changes += records.length }).observe(transcript, all);
}"""


async def test_a_long_thread_opens_with_one_page_and_typing_redraws_none(server, open_tab, browser):
    for turn in range(TURNS):
        calls = [call("lookup", key=f"{turn}.{index}") for index in range(CALLS_PER_TURN)]
        await server.run(script(calls, f"answer {turn}"))
    assert (await server.get("/v1/threads/t"))["tip"] >= 1200

    responses = []
    browser.on("response", lambda response: "/events?" in response.url and responses.append(response))
    tab = await open_tab("t")
    await expect(tab.replies.last).to_be_in_viewport()
    await tab.transcript.evaluate(COUNT_CHANGES)
    await tab.box.press_sequentially("typing")

    assert await tab.page.evaluate("changes") == 0
    assert await tab.turns.count() <= 3
    assert sum([len((await response.json())["events"]) for response in responses[:]]) == 200

    drawn = await tab.turns.count()
    await tab.transcript.evaluate("view => view.scrollTo(0, 0)")
    await expect(tab.turns).not_to_have_count(drawn)
    await expect(tab.calls.first).not_to_be_in_viewport()


async def test_a_branch_on_an_older_page_is_found(server, open_tab):
    calls = [call("lookup", key=str(index)) for index in range(CALLS_PER_TURN)]
    for turn in range(3):
        await server.run(script(calls, f"old {turn}"))
    await server.run(script("new"), parent_turn_id="root")

    tab = await open_tab("t")
    await expect(tab.turns).to_contain_text("2 / 2")
    await tab.press("Previous branch")
    await tab.settled("old 0", "old 1", "old 2")


async def test_the_view_follows_until_the_reader_scrolls_up(tab, model):
    lines = "\n\n".join(f"line {number}" for number in range(60))
    await tab.send(script({"text": lines, "calls": [call("lookup", key="k")], "hold": "more"}, lines + "\n\nthe end"))
    await expect(tab.replies.get_by_text("line 59")).to_be_in_viewport()

    await tab.transcript.hover()
    await tab.page.mouse.wheel(0, -400)
    await expect(tab.button("Jump to the end")).to_be_visible()
    model.release("more")
    await expect(tab.button("Regenerate")).to_be_attached()
    await expect(tab.replies.get_by_text("the end")).not_to_be_in_viewport()

    await tab.press("Jump to the end")
    await expect(tab.replies.get_by_text("the end")).to_be_in_viewport()
