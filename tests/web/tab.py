"""A browser tab with the app in it, driven by the names that a person sees."""

from pathlib import Path

from playwright.async_api import expect

AXE = Path(__file__).parents[2] / "web/node_modules/axe-core/axe.min.js"
#: A little more than a card must be still before it takes a decision.
STILL_MS = 650


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message", exact=True)
        self.transcript = page.get_by_role("region", name="Transcript")
        self.turns = self.transcript.get_by_role("article")
        self.bubbles = self.transcript.locator(".bubble")
        self.replies = self.transcript.locator(".reply > .markdown")
        self.calls = self.transcript.locator(".call summary")
        self.approval = page.get_by_role("group", name="Approval needed")
        self.question = page.get_by_role("group", name="Question")
        self.too_soon = page.get_by_text("Too soon. Check this")
        self.chats = page.get_by_role("navigation", name="Chats").get_by_role("link")

    @property
    def thread(self):
        return self.page.url.partition("#/chat/")[2]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def text(self, text):
        return self.page.get_by_role("main").get_by_text(text)

    async def press(self, name):
        """Presses again if a card moved at the last moment and ignored the press, as a person would."""
        button = self.button(name).last
        if not await button.evaluate("button => !!button.closest('.decision')"):
            return await button.click()
        while True:
            await button.scroll_into_view_if_needed()
            await self.page.evaluate("ignored = false; addEventListener('pressignored', () => { ignored = true })")
            await button.click()
            if not await self.page.evaluate("ignored"):
                return None

    async def ready(self, button):
        """Waits until a card takes a press on this button, and gives the point to aim at."""
        await button.scroll_into_view_if_needed()
        await self.page.wait_for_timeout(STILL_MS)
        await expect(button).to_be_enabled()
        return await self.centre(button)

    async def centre(self, button):
        box = await button.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    async def go(self, link):
        await self.page.get_by_role("link", name=link).first.click()

    async def send(self, text):
        await self.box.fill(text)
        await self.box.press("Enter")

    async def wake(self):
        """Has the app ask the server now, as it does when its tab is looked at again."""
        await self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    async def settled(self, *replies):
        """The transcript has these replies, and nothing is under way."""
        await expect(self.replies).to_have_text(list(replies))
        await expect(self.button("Stop")).to_be_hidden()

    async def outline(self):
        """All that the transcript says, to compare one view of it with another."""
        return await self.transcript.aria_snapshot()

    async def accessibility_faults(self):
        if not await self.page.evaluate("'axe' in window"):
            await self.page.evaluate(AXE.read_text() + ";null")
        faults = await self.page.evaluate("axe.run({resultTypes: ['violations']}).then(report => report.violations)")
        return [
            (fault["id"], node["html"], node["failureSummary"])
            for fault in faults
            if fault["impact"] in ("serious", "critical")
            for node in fault["nodes"]
        ]
