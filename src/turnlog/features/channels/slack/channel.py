"""The Slack adapter.

An address has a `channel`, and may have a `thread_ts`, the `ts` of the message that is answered, and its `user`. A
user's id as the channel means the direct messages with them. A message's id is its channel and timestamp,
or the id of its file.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.resources import files

import yaml
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from turnlog.core.channel_interface import ChannelContent, ChannelInbox, ChannelMessage, ChannelPost
from turnlog.core.errors import Problem
from turnlog.core.feature import DoctorFinding, FeatureContext
from turnlog.core.tools.errors import Retryable
from turnlog.features.channels.configured import ConfiguredChannel, read_secrets
from turnlog.features.channels.senders import Unanswered
from turnlog.features.channels.slack import cards, incoming, transports
from turnlog.features.channels.slack.client import FILE_TIMEOUT_S, SlackClient, SlackRefused
from turnlog.features.channels.slack.markdown import literal_text, rich_text
from turnlog.features.channels.slack.messages import NO_UNFURLING, message_fields, tags_of
from turnlog.features.channels.slack.settings import SlackSettings
from turnlog.util.http_session import open_session
from turnlog.util.json_text import JsonObject, as_object, as_objects, as_text

#: Takes a button press or a form submission, and returns the body of the acknowledgement. Slack waits 3 seconds.
InteractionHandler = Callable[[JsonObject, ChannelInbox], Awaitable[JsonObject | None]]


class SlackChannel(ConfiguredChannel):
    """Answers mentions and direct messages in Slack.

    - A mention is answered in its Slack thread. A reply with no mention starts no turn, and is quoted at the next one.
      Direct messages are one conversation, and a Slack thread among them is a new one.
    - What others wrote and were answered in a Slack thread is quoted once, with its author: up to 100 messages at a
      time, and only the names of their files.
    - Editing or deleting a message does not change its turn. An edit that adds the first mention starts one. An event
      from before a restore is not answered, since it may have been.
    - The sender's files become attachments, up to `limits.attachment_bytes` each. One that is stored outside Slack is
      not fetched. A tool's files go to the requester as direct messages.
    - An answer streams into one message, with a Stop button that works only for the requester. Past 3,000 characters,
      it continues in further messages. Each process makes about one streaming edit every 2 seconds, shared among up to
      50 running answers.
    - Model text cannot mention anyone, and links get no preview.
    """

    name = "slack"
    max_chars = 3000
    #: Slack allows about 50 edits a minute. This leaves some for finished answers.
    edit_every_s = 2
    posts_files = True

    def __init__(self, settings: SlackSettings, context: FeatureContext) -> None:
        self.agent, self.org_id, self.users = settings.agent, settings.organisation, settings.users
        self._matches_email = settings.match_email
        secrets = read_secrets(self.name, settings.secret_variables, context.environ)
        self._signing_secret, self._app_token = secrets.get("signing_secret_env"), secrets.get("app_token_env")
        self._max_file_bytes = context.config.settings.limits.attachment_bytes
        new_session = partial(open_session, context.config.ca_file, context.environ)
        self.client = SlackClient(secrets["bot_token_env"], settings.api_url, new_session)
        #: By a button's `action_id` or a form's `callback_id`, up to any colon.
        self.interactions: dict[str, InteractionHandler] = {"stop": self._stop}
        of_cards = cards.CardInteractions(self.client, self.tell_presser)
        self.interactions |= {cards.DECIDE: of_cards.press, cards.OPEN: of_cards.press, cards.SUBMIT: of_cards.submit}

    async def handle(self, body: bytes, headers: Mapping[str, str], inbox: ChannelInbox) -> JsonObject | None:
        if not self._signing_secret:
            return await super().handle(body, headers, inbox)
        return await self._dispatch(inbox, transports.signed_payload(self._signing_secret, body, headers))

    async def listen(self, inbox: ChannelInbox) -> None:
        if self._app_token:
            await transports.receive_over_socket(self.client, self._app_token, partial(self._dispatch, inbox))

    async def user_of(self, sender: str) -> str | None:
        if not await self._is_member(sender):
            raise Unanswered("The sender is no person of this workspace.", code="forbidden")
        return self.users.get(sender)

    async def email_of(self, sender: str) -> str | None:
        user = await self.client.user(sender)
        is_guest = user.get("is_restricted") or user.get("is_ultra_restricted")
        is_trusted = self._matches_email and user.get("is_email_confirmed") and not is_guest
        return as_object(user.get("profile")).get("email") if is_trusted else None

    async def sender_with_email(self, email: str) -> str | None:
        if self._matches_email:
            with suppress(SlackRefused):
                return as_text(as_object((await self.client.users_lookupByEmail(email=email))["user"]).get("id"))
        return None

    async def private_address(self, sender: str) -> JsonObject:
        return {"channel": sender, "user": sender}

    async def load(self, message: ChannelMessage, previous: JsonObject | None) -> ChannelContent:
        return await incoming.load_content(self.client, message, previous, self._max_file_bytes)

    async def post(self, address: JsonObject, post: ChannelPost) -> str:
        channel, thread_ts = _place(address, post)
        if post.file and post.file.content:  # Slack takes no empty file
            # A file's message has no metadata, so its block holds the key.
            blocks = [literal_text("A file for your request:") | {"block_id": post.key}]
            channel = await self.client.conversation_id(channel)
            async with asyncio.timeout(FILE_TIMEOUT_S):
                uploaded = await self.client.files_upload_v2(
                    filename=post.file.name, file=post.file.content, channel=channel, thread_ts=thread_ts, blocks=blocks
                )
            return str(uploaded["file"]["id"])
        send = partial(self.client.chat_postMessage, channel=channel, thread_ts=thread_ts, **NO_UNFURLING)
        posted = await self._send(send, address, post)
        return f"{posted['channel']}/{posted['ts']}"

    async def find(self, address: JsonObject, post: ChannelPost) -> str | None:
        channel, thread_ts = _place(address, post)
        app, channel = await self.client.identity(), await self.client.conversation_id(channel)
        for message in await self.client.messages(channel, thread_ts, address.get("ts")):
            keys = tags_of(message).get("key"), *(block.get("block_id") for block in as_objects(message.get("blocks")))
            if post.key in keys and app.wrote(message):
                uploads = as_objects(message.get("files"))
                return str(uploads[0]["id"]) if uploads else f"{channel}/{message['ts']}"
        return None

    async def edit(self, address: JsonObject, message_id: str, post: ChannelPost) -> None:
        if post.kind == "draft" and (wait_s := self.client.limited_for_s("chat.update")):
            raise Retryable("Slack limits the rate of chat.update", after_s=wait_s)  # answers wait, and so go first
        channel, _, ts = message_id.partition("/")
        await self._send(partial(self.client.chat_update, channel=channel, ts=ts), address, post)

    async def delete(self, address: JsonObject, message_id: str, post: ChannelPost) -> None:
        channel, _, ts = message_id.partition("/")
        await (self.client.chat_delete(channel=channel, ts=ts) if ts else self.client.files_delete(file=message_id))

    async def aclose(self) -> None:
        await self.client.aclose()

    async def doctor(self) -> list[DoctorFinding]:
        try:
            response = await self.client.auth_test()
            granted = response.headers.get("x-oauth-scopes", "").replace(",", " ").split()
            if missing := sorted({*required_scopes()} - {*granted}):
                advice = "Add them to the app, and install it again"
                return [DoctorFinding("FAIL", "slack", f"the bot token lacks {', '.join(missing)}. {advice}")]
            if self._app_token:
                await self.client.apps_connections_open(app_token=self._app_token)
            unknown = [member for member in self.users if not await self._is_member(member)]
        except (SlackRefused, Retryable) as error:
            return [DoctorFinding("FAIL", "slack", str(error))]
        return [
            DoctorFinding("ok", "slack", f"@{response['user']} is installed in {response['team']}, with every scope"),
            *(DoctorFinding("warn", "slack", f"users.{member} is no person of this workspace") for member in unknown),
        ]

    async def _dispatch(self, inbox: ChannelInbox, payload: JsonObject) -> JsonObject | None:
        """Handle a payload from either transport, and return the body of its acknowledgement."""
        kind = payload.get("type")
        if kind == "url_verification":
            return {"challenge": payload.get("challenge")}
        if kind == "event_callback" and (message := incoming.message_in(payload)):
            await inbox.receive(message)
        elif kind in ("block_actions", "view_submission"):
            action = next(iter(as_objects(payload.get("actions"))), {})
            name = as_text(action.get("action_id") or as_object(payload.get("view")).get("callback_id"))
            if handler := self.interactions.get(name.partition(":")[0]):
                return await handler(payload, inbox)
        return None

    async def _stop(self, press: JsonObject, inbox: ChannelInbox) -> None:
        try:
            await inbox.stop(press["user"]["id"], press["actions"][0]["value"])
        except Problem as problem:
            if problem.status >= 500:
                raise
            await self.tell_presser(press, "Only the person who asked can stop this.")

    async def tell_presser(self, press: JsonObject, text: str) -> None:
        """Show a note to the person who pressed a button, and to nobody else."""
        channel, thread_ts = press["channel"]["id"], as_object(press.get("message")).get("thread_ts")
        fields = message_fields([literal_text(text)], {}) | {"metadata": None}
        with suppress(SlackRefused, Retryable):
            await self.client.chat_postEphemeral(
                channel=channel, thread_ts=thread_ts, user=press["user"]["id"], **fields
            )

    async def _is_member(self, user_id: str) -> bool:
        """Whether the account is that of an active person in the app's workspace."""
        user, team_id = await self.client.user(user_id), (await self.client.identity()).team_id
        teams = user.get("team_id"), *as_object(user.get("enterprise_user")).get("teams", ())
        return team_id in teams and not (user.get("deleted") or user.get("is_bot"))

    async def _send(
        self, method: Callable[..., Awaitable[AsyncSlackResponse]], address: JsonObject, post: ChannelPost
    ) -> AsyncSlackResponse:
        fields = await asyncio.to_thread(self._fields, address, post)  # some Markdown takes 100 ms to parse
        try:
            return await method(**fields)
        except SlackRefused as refusal:
            # Slack does not document all its limits on rich text, and an answer must not be lost to one.
            if post.kind not in ("draft", "answer") or refusal.error not in ("invalid_blocks", "msg_blocks_too_long"):
                raise
        return await method(**fields | {"blocks": [literal_text(post.text), *fields["blocks"][1:]]})

    def _fields(self, address: JsonObject, post: ChannelPost) -> JsonObject:
        blocks = [literal_text(f"The file {post.file.name} is empty.") if post.file else rich_text(post.text)]
        if post.card:
            blocks = cards.card_blocks(post.card)
        elif post.kind == "draft":
            label = {"type": "plain_text", "text": "Stop"}
            button = {"type": "button", "action_id": "stop", "text": label, "value": post.turn_id}
            blocks.append({"type": "actions", "elements": [button]})
        return message_fields(blocks, {"key": post.key, "kind": post.kind, "user": address.get("user", "")})


def required_scopes() -> list[str]:
    manifest = yaml.safe_load(files(__package__).joinpath("manifest.yaml").read_text())
    return list(manifest["oauth_config"]["scopes"]["bot"])


def _place(address: JsonObject, post: ChannelPost) -> tuple[str, str | None]:
    """The channel and thread of a post. A file or a notice is for the sender alone, so it is a direct message."""
    if (post.file or post.kind == "notice") and not address["channel"].startswith("D"):
        return address["user"], None
    return address["channel"], address.get("thread_ts")
