"""A turn that waits after a restore."""

from playwright.async_api import expect

from turnlog.features.backups.restore import stop_unfinished
from turnlog.testing import call, script


async def test_a_restored_turn_sends_nothing_until_it_is_let_go_on(tab, server, sent):
    await tab.send(script(call("mail", to="ann"), "done"))
    await server.reaches((await server.pending())[0]["turn_id"], "waiting")
    await server.store.write(stop_unfinished, "2026-01-01T00:00:00.000Z", server.agents.config.settings)
    await tab.page.reload()
    await tab.press("Approve")
    await expect(tab.page.get_by_role("group", name="Restored from a backup")).to_contain_text("may happen twice")
    assert sent() == []
    await tab.press("Let it go on")
    await tab.settled("done")
    assert sent() == ["ann"]
