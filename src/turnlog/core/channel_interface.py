"""The interface of a channel: an adapter for a chat or mail service.

An adapter only translates. The server stores each message, maps its sender and conversation, starts one turn, and
delivers one answer.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from turnlog.core.agents import DEFAULT_AGENT, Quote
from turnlog.core.errors import Refused, ResourceNotFound
from turnlog.core.identity.caller import DEFAULT_ORG
from turnlog.core.identity.outsiders import Outsiders
from turnlog.util.json_text import JsonObject

if TYPE_CHECKING:
    from turnlog.util.file_inspection import File

PostKind = Literal["draft", "answer", "notice", "card"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelMessage:
    """A message that a channel received."""

    #: The service's id for it. A second message with this id is ignored.
    id: str
    #: The service's id for its conversation. Each user has their own thread for a conversation.
    conversation: str
    #: The service's id for its author.
    sender: str
    #: The text that the sender wrote.
    text: str
    #: Where to post the answer, in any form. The channel's other methods get it back.
    address: JsonObject
    #: Its text and files are outside content.
    untrusted: bool = False
    #: What tools get as `ctx.context`.
    context: JsonObject = field(default_factory=dict)
    #: Earlier messages that it repeats, as a mail does. Only what its thread does not hold becomes a quote.
    history: str = ""
    #: All such messages share `Outsiders.unverified_share`. Give each its own `sender`, never that of a genuine one.
    may_be_forged: bool = False
    #: When the service got it, in Unix time. Give it if old messages can be read again. One from before a restore, or
    #: older than the ids that are kept, is then set aside.
    received_s: float | None = None
    #: Anything that `Channel.load` needs, such as the links to files. It is deleted once the turn has started.
    data: JsonObject = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelContent:
    """What a message brings besides its text."""

    #: They become attachments. The model is told of one that cannot be read.
    files: tuple[File, ...] = ()
    #: What others wrote, oldest first. The model gets it as untrusted content, as much as fits in a message.
    quotes: tuple[Quote, ...] = ()
    #: It replaces the message's text.
    text: str | None = None
    #: It replaces the message's address, so it can tell the next `load` what was quoted.
    address: JsonObject | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class CardField:
    """One field of a card's form. Its value is a text, or else the positions of the chosen `choices`."""

    label: str
    hint: str = ""
    required: bool = False
    #: Its initial value. A text has at most 3,000 characters.
    value: str | tuple[int, ...] = ""
    #: At most 100 labels of at most 75 characters.
    choices: tuple[str, ...] = ()
    #: Whether several may be chosen.
    multiple: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class CardButton:
    """A button of a card. If it has `fields`, show them as a form before you call `ChannelInbox.press`."""

    #: For `ChannelInbox.press`. It has at most 20 ASCII characters, and its values may change.
    action: str
    label: str
    style: Literal["primary", "danger"] | None = None
    fields: tuple[CardField, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Card:
    """An approval, a question or an unknown outcome, as one person may see it. Show all of it, as plain text."""

    #: For `ChannelInbox.card` and `press`. Store it with each button.
    id: str
    title: str
    #: The arguments or the question, for a fixed-width font.
    details: str = ""
    #: Sentences, each with a link to the web app or None.
    notes: tuple[tuple[str, str | None], ...] = ()
    buttons: tuple[CardButton, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelPost:
    """The content of one message to post."""

    #: The same for every attempt and edit of this message, and for no other. Store it with the message, for `find`.
    key: str
    #: A `draft` is edited until it is the `answer`. A `notice` says why a message started no turn.
    kind: PostKind
    #: Markdown of at most `Channel.max_chars`. A model wrote it, so it must not be able to mention or notify anyone.
    text: str = ""
    #: The turn that it reports on, for `ChannelInbox.stop`.
    turn_id: str | None = None
    #: A file that a tool returned, if the channel `posts_files`. It is meant for the sender alone.
    file: File | None = None
    #: Set if the kind is `card`. It goes to a `Channel.private_address`, and is edited when it changes.
    card: Card | None = None


class ChannelInbox(Protocol):
    """What a channel passes its input to."""

    async def receive(self, message: ChannelMessage) -> None:
        """Store the message. Acknowledge it to the service only after this returns."""

    async def set_aside(self, message_id: str, reason: str) -> None:
        """Record why a message starts no turn. Erasure does not reach the reason, so it must name no person."""

    async def cursor(self, name: str) -> int | None:
        """Return a position that `advance` stored, for a channel that polls."""

    async def advance(self, name: str, position: int) -> None:
        """Store a position, unless a greater one is stored. Call it after `receive`."""

    async def stop(self, sender: str, turn_id: str) -> None:
        """Cancel a turn. Raises `Problem` unless it is the sender's own."""

    async def card(self, sender: str, card_id: str) -> Card:
        """The card as the sender may see it now, for its forms. Raises `Problem`."""

    async def press(
        self, sender: str, card_id: str, action: str, values: Sequence[str | Sequence[int]] = ()
    ) -> Mapping[int, str]:
        """Store the sender's decision, with a value for each of the button's fields. Acknowledge it afterwards.

        If values are invalid, it stores nothing, and returns a message for each by its position. It raises `Problem` if
        the sender may not decide, or the card was settled otherwise.
        """


class Channel(ABC):
    """An adapter for a chat or mail service. Pass it as `Turnlog(channels=[...])`.

    Override `handle` or `listen`, and `post`. If a method that delivers raises, it is tried again for a day. Raise
    `Retryable(after_s=...)` to wait longer, or `Refused` to give up.

    - A sender's messages in a conversation are taken in order. If one still cannot be loaded at its third try, after
      about a minute, later ones go ahead. It is tried for a day, and then set aside.
    - If a frozen process posts after another has taken over, the extra copy is deleted. The draft of an answer that is
      given up, or of a deleted thread, is replaced with a note or deleted.
    - Deleting a thread or erasing a user also erases their messages that have no turn yet, and clears their cards.
      Erasing a text removes the quoted history of that thread's waiting messages. Posted answers stay.
    - A sender who is mapped by `user_of` or `email_of` is known only once the service has answered for one of their
      messages. Until then, for at most a day, erasure cannot find the first.
    - After a restore, a message that had no turn in the backup starts none, and its sender is told. A draft that was
      posted after the backup was made stays as it is.
    - If a channel is removed, its messages and answers wait for `retention.channel_message_days`.

    A follow-up or a deferred run is answered in the channel if its work began there.
    """

    #: Lower-case letters, digits and `_`. It is the end of the channel's URL, and the `source` that rules see.
    name: str
    #: The agent that answers.
    agent: str = DEFAULT_AGENT
    #: The organisation of its users.
    org_id: str = DEFAULT_ORG
    #: For each sender, the id of a user. Anyone else is refused, unless `email_of` finds their user.
    users: Mapping[str, str] = {}
    #: If set, every sender is an outside user with these limits, and none is ever mapped to an account.
    outsiders: Outsiders | None = None
    #: The longest text of a post. A longer answer is split.
    max_chars: int = 4000
    #: If set, an answer is posted at once, and changed with `edit` while it is written. All drafts share this rate.
    edit_every_s: float | None = None
    #: Whether `post` takes a `file`.
    posts_files: bool = False
    #: Post only complete answers, each as a call to the tool `NAME.reply`, which asks for approval unless a rule allows
    #: it. `post` is then that tool's function: it raises a `ToolError`, and is never repeated after a crash.
    governs_replies: bool = False
    #: The most messages from one sender in an hour. More wait.
    max_per_hour: int | None = None

    async def handle(self, body: bytes, headers: Mapping[str, str], inbox: ChannelInbox) -> JsonObject | None:
        """Take a request to `POST /v1/channels/NAME`, and return the response's body.

        Anyone can send one, so check its signature first, and raise `Refused(..., status=401)` if that is wrong.
        """
        raise ResourceNotFound("channel", self.name)

    async def listen(self, inbox: ChannelInbox) -> None:
        """Receive messages over a connection, until cancelled. If it raises, it is called again after a pause."""
        return

    def canonical_sender(self, sender: str) -> str:
        """Return the one form of a sender who can be written in several. All of them share limits and a block."""
        return sender

    async def user_of(self, sender: str) -> str | None:
        """Return the id of the sender's user, or None to try `email_of`."""
        return self.users.get(sender)

    async def email_of(self, sender: str) -> str | None:
        """Return the sender's email address, if the service has verified it. They act as the user who has it."""
        return None

    async def sender_with_email(self, email: str) -> str | None:
        """The reverse of `email_of`, so that such a user gets cards."""
        return None

    async def private_address(self, sender: str) -> JsonObject:
        """Return the address of a conversation that only this person can read. Override it to be given cards.

        `post` and `edit` then get approvals, questions and unknown outcomes as a `post.card`, whose buttons call
        `ChannelInbox.press`. The server chooses the recipients, checks their rights and validates their values.
        """
        raise NotImplementedError

    async def load(self, message: ChannelMessage, previous: JsonObject | None) -> ChannelContent:
        """Fetch a message's files and quotes, once its sender is accepted.

        `previous` is the address of the sender's last message in this conversation.
        """
        return ChannelContent()

    def describe(self, address: JsonObject) -> str:
        """With `governs_replies`: return a line that tells an approver where a reply goes."""
        return f"A reply on {self.name}"

    @abstractmethod
    async def post(self, address: JsonObject, post: ChannelPost) -> str:
        """Post a message, and return the service's id for it."""

    async def find(self, address: JsonObject, post: ChannelPost) -> str | None:
        """Return the id of the message with `post.key`, or None to have it posted again.

        It is called if a crash or an error hid the outcome of `post`. Without it, such a message may appear twice.
        """
        return None

    async def edit(self, address: JsonObject, message_id: str, post: ChannelPost) -> None:
        """Replace the content of a posted message."""
        raise NotImplementedError

    async def delete(self, address: JsonObject, message_id: str, post: ChannelPost) -> None:
        """Remove a posted message: a second copy, or a draft that can no longer be edited."""
        raise Refused("The channel cannot delete a message.")

    async def aclose(self) -> None:
        """Release connections when the server stops."""
        return
