"""A page object for the app, which finds elements by the names that a user sees, and steps that tests share."""

from pathlib import Path

from playwright.async_api import expect

AXE = Path(__file__).parents[2] / "web/node_modules/axe-core/axe.min.js"
#: It leaves out the rules whose violations would be ignored, which are among the slowest.
RUN_AXE = """async () => {
    const lesser = axe._audit.rules.filter(rule => ["minor", "moderate"].includes(rule.impact));
    const rules = Object.fromEntries(lesser.map(rule => [rule.id, {enabled: false}]));
    return (await axe.run({rules, resultTypes: ["violations"], selectors: false, preload: false})).violations;
}"""
#: Slightly longer than a card must be stable before it accepts a press.
STABLE_MS = 650
SETTINGS_PAGES = (
    *("Account", "Schedules", "Memories", "Usage"),
    *("Tools", "Servers", "Connections", "Skills", "Triggers", "Rules", "Profiles"),
    *("Users", "Outside users", "Channels", "Audit", "Organisations"),
)
PHONE = {"width": 360, "height": 740}
MAX_PRESSES = 10

#: Shows a guarded button's card and waits for its guard. If Playwright did the waiting, it would scroll to a new
#: position at each attempt, and so restart the guard.
PREPARE_PRESS = """async button => {
    const card = button.closest(".decision-card");
    if (!card) return false;
    for (const element of [card, button]) element.scrollIntoView({block: "nearest"});
    const deadline = performance.now() + 5000;
    while (button.isConnected && button.ariaDisabled === "true" && performance.now() < deadline)
        await new Promise(resolve => setTimeout(resolve, 25));
    addEventListener("click", event => { window.nextClick = event }, {capture: true, once: true});
    return true;
}"""

#: A browser drops a click if the control moves or is covered between the press and the release. Playwright checks
#: only the press, so this keeps the pointer on the control, as a touch screen does.
KEEP_CLICK_TARGET = """addEventListener("pointerdown", ({target, pointerId}) => {
    target.closest("a, button, input, label, summary")?.setPointerCapture(pointerId);
}, true)"""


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
        self.settings = page.get_by_role("navigation", name="Settings").get_by_role("link")
        self.title = page.locator(".top-bar").get_by_role("heading")

    @property
    def thread(self):
        return self.page.url.partition("#/chat/")[2]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def text(self, text):
        return self.page.get_by_role("main").get_by_text(text)

    async def press(self, name, within=None):
        """Presses again if a card changed at the last moment and ignored the press, as a user would."""
        button = (within or self.page).get_by_role("button", name=name, exact=True).last
        for _ in range(MAX_PRESSES):
            is_guarded = await button.evaluate(PREPARE_PRESS)
            await button.click()
            if not is_guarded or not await self.page.evaluate("window.nextClick?.defaultPrevented"):
                return
        raise AssertionError(f"Every press of {name!r} was ignored.")

    async def wait_until_stable(self, button):
        """Waits until the button's card accepts a press, and returns the button's center."""
        await button.scroll_into_view_if_needed()
        await self.page.wait_for_timeout(STABLE_MS)
        await expect(button).to_be_enabled()
        return await self.center(button)

    async def center(self, button):
        box = await button.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    async def go(self, link):
        """Follows a link. A page of the settings area is reached from anywhere."""
        if link in SETTINGS_PAGES:
            await self.open_settings()
            await self.settings.filter(has=self.page.get_by_text(link, exact=True)).click()
            await expect(self.title).to_have_text(link)
        else:
            await self.page.get_by_role("link", name=link).first.click()

    async def open_sidebar(self):
        """On a narrow screen the sidebar is behind a button."""
        await expect(self.title).to_be_visible()
        if await self.button("Menu").is_visible():
            await self.press("Menu")

    async def open_settings(self):
        link = self.page.get_by_role("link", name="Settings", exact=True).last
        if not await link.is_visible():
            await self.open_sidebar()
        await link.click()
        await expect(self.title).to_have_text("Settings")

    async def new_chat(self):
        await self.go("New chat")
        await expect(self.transcript).to_be_hidden()

    async def send(self, text):
        await self.box.fill(text)
        await self.box.press("Enter")

    async def wake(self):
        """Makes the app poll and reconnect now, as it does when its tab becomes visible."""
        await self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    async def poll(self):
        """Makes the app poll now. Unlike `wake`, this does not restart the guard on a card's buttons."""
        await self.page.evaluate("dispatchEvent(new Event('online'))")

    async def settled(self, *replies):
        """The transcript has these replies, and nothing is under way."""
        await expect(self.replies).to_have_text(list(replies))
        await expect(self.button("Stop")).to_be_hidden()

    async def snapshot(self):
        """The transcript's accessibility tree, for comparing two views of a thread."""
        return await self.transcript.aria_snapshot()

    async def accessibility_violations(self):
        if not await self.page.evaluate("'axe' in window"):
            await self.page.evaluate(AXE.read_text() + ";null")
        problems = await self.page.evaluate(RUN_AXE)
        return [
            (problem["id"], node["html"], node["failureSummary"])
            for problem in problems
            if problem["impact"] in ("serious", "critical")
            for node in problem["nodes"]
        ]


async def add_user(server, name, role):
    _, added = await server.http("POST", "/v1/users", {"name": name, "role": role})
    user = server.signed_in_as(added["token"])
    user.id = added["user_id"]
    return user


async def check_page(tab):
    """The page has no serious accessibility violation, no injected markup and no horizontal overflow."""
    assert await tab.accessibility_violations() == []
    assert await tab.page.locator("b").count() == 0
    assert await tab.page.evaluate(
        """[...document.querySelectorAll("html, .page, .transcript, dialog")]
            .every(box => box.scrollWidth <= box.clientWidth)"""
    )


async def submit(tab, name):
    await tab.page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()
    await expect(tab.page.get_by_role("dialog")).to_be_hidden()


async def lose_responses(page, pattern, count):
    """The server gets each of the next requests that change something, and the browser gets no answer."""
    left = [count]

    async def lose(route):
        if route.request.method == "GET" or not left[0]:
            return await route.fallback()
        left[0] -= 1
        await route.fetch()
        return await route.abort()

    await page.route(pattern, lose)
