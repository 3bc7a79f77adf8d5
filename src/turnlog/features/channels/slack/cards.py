"""Cards in Block Kit: the message with its buttons, the forms that they open, and the handling of both.

- A card goes to the requester, or to the rule's `approver` role. An outside user's go to their staff role. An unknown
  outcome goes to the admins if the requester is not in Slack.
- A role's card goes to up to 20 people: those in `users`, and then those that Slack knows among the role's first 100
  users with an email. Whoever gets the role while the card is open gets it too.
- A card loses its arguments when they are erased, its thread is deleted, or its reader is offboarded or loses the role.
  Slack's own retention may keep the earlier text. A change to `[roles]` or `users` in the configuration reaches a card
  at its next update or press.
- A text with emoji, invisible characters or spaces at its ends is edited as JSON, so that Slack cannot rewrite it.
- Only the web app can approve a card of over 8,000 bytes, edit a value of over 3,000 characters, or answer a question
  that asks for a secret or a visit to a page, or has over 40 fields or 100 choices.
"""

from collections.abc import Awaitable, Callable, Iterator

from turnlog.core.channel_interface import Card, CardButton, CardField, ChannelInbox
from turnlog.core.errors import Problem
from turnlog.features.channels.slack.client import SlackClient, SlackRefused
from turnlog.features.channels.slack.markdown import literal_text
from turnlog.util.json_text import JsonObject, as_object, as_objects, as_text, one_line

#: The prefixes of the id of a button that decides at once, of one that opens a form, and of that form.
DECIDE, OPEN, SUBMIT = "decide", "open", "submit"
MAX_ERROR_CHARS = 500


def card_blocks(card: Card) -> list[JsonObject]:
    buttons = [
        {"type": "button", "text": _plain(button.label), "value": card.id}
        | {"action_id": f"{OPEN if button.fields else DECIDE}:{button.action}"}
        | ({"style": button.style} if button.style else {})
        for button in card.buttons
    ]
    return [*_description(card), *([{"type": "actions", "elements": buttons}] if buttons else ())]


class CardInteractions:
    """Each method returns only once a decision is stored. If it raises, Slack shows the person an error."""

    def __init__(self, client: SlackClient, tell_presser: Callable[[JsonObject, str], Awaitable[None]]) -> None:
        self._client, self._tell_presser = client, tell_presser

    async def press(self, payload: JsonObject, inbox: ChannelInbox) -> None:
        sender, pressed = payload["user"]["id"], payload["actions"][0]
        card_id, (kind, _, action) = as_text(pressed.get("value")), pressed["action_id"].partition(":")
        try:
            card = await inbox.card(sender, card_id) if kind == OPEN else None
            if card and (button := next((one for one in card.buttons if one.action == action and one.fields), None)):
                await self._client.views_open(trigger_id=payload["trigger_id"], view=_form_view(card, button))
            elif card:
                await self._tell_presser(payload, f"This can no longer be done here. {card.title}.")
            else:
                await inbox.press(sender, card_id, action)
        except SlackRefused as refusal:
            await self._tell_presser(payload, f"The form could not be opened ({refusal.error}). Press again.")
        except Problem as problem:
            await self._tell_presser(payload, _reason(problem))

    async def submit(self, payload: JsonObject, inbox: ChannelInbox) -> JsonObject | None:
        view = payload["view"]
        action, state = view["callback_id"].partition(":")[2], view["state"]["values"]
        fields = [block["block_id"] for block in view["blocks"] if block["type"] == "input"]
        values = [_submitted(as_object(as_object(state.get(field)).get("value"))) for field in fields]
        try:
            problems = await inbox.press(payload["user"]["id"], view["private_metadata"], action, values)
        except Problem as problem:
            return {"response_action": "update", "view": _modal("Not recorded", [literal_text(_reason(problem))])}
        errors = {fields[position]: one_line(text, MAX_ERROR_CHARS) for position, text in problems.items()}
        return {"response_action": "errors", "errors": errors} if errors else None


def _reason(problem: Problem) -> str:
    """What to tell the person. A failure of the server is raised again, so that it is not acknowledged."""
    if problem.status >= 500:
        raise problem
    return "This request was deleted, or you may not decide it." if problem.status == 404 else problem.detail


def _description(card: Card) -> Iterator[JsonObject]:
    """Slack parses nothing in rich text. The first block is also the text of the notification."""
    yield _rich_text("section", [{"type": "text", "text": card.title, "style": {"bold": True}}])
    if card.details:
        yield _rich_text("preformatted", [{"type": "text", "text": card.details}])
    if card.notes:
        yield _rich_text("section", [element for note in card.notes for element in _note(*note)][1:])


def _note(text: str, url: str | None) -> Iterator[JsonObject]:
    yield {"type": "text", "text": "\n"}
    yield {"type": "link", "text": text, "url": url} if url else {"type": "text", "text": text}


def _form_view(card: Card, button: CardButton) -> JsonObject:
    blocks = [*_description(card), *(_input(position, field) for position, field in enumerate(button.fields))]
    form = {"callback_id": f"{SUBMIT}:{button.action}", "private_metadata": card.id, "submit": _plain(button.label)}
    return _modal(button.label, blocks) | form


def _input(position: int, field: CardField) -> JsonObject:
    block = {"type": "input", "block_id": f"field{position}", "label": _plain(field.label)}
    hint = {"hint": _plain(field.hint)} if field.hint else {}
    return block | hint | {"optional": not field.required, "element": _element(field) | {"action_id": "value"}}


def _element(field: CardField) -> JsonObject:
    if isinstance(field.value, str):
        return {"type": "plain_text_input", "multiline": True} | ({"initial_value": field.value} if field.value else {})
    options = [{"text": _plain(label), "value": str(position)} for position, label in enumerate(field.choices)]
    chosen = [options[position] for position in field.value]
    if field.multiple:
        return {"type": "multi_static_select", "options": options} | ({"initial_options": chosen} if chosen else {})
    return {"type": "static_select", "options": options} | ({"initial_option": chosen[0]} if chosen else {})


def _submitted(state: JsonObject) -> str | list[int]:
    chosen = as_objects(state.get("selected_options") or [state.get("selected_option")])
    return [int(option["value"]) for option in chosen if option] or as_text(state.get("value"))


def _modal(title: str, blocks: list[JsonObject]) -> JsonObject:
    return {"type": "modal", "title": _plain(title), "blocks": blocks}


def _rich_text(kind: str, elements: list[JsonObject]) -> JsonObject:
    return {"type": "rich_text", "elements": [{"type": f"rich_text_{kind}", "elements": elements}]}


def _plain(text: str) -> JsonObject:
    return {"type": "plain_text", "text": text, "emoji": False}
