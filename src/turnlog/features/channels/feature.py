"""Connects channels to the server: checks them, runs them, and adds their route and tables."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from importlib.util import find_spec

from fastapi import APIRouter

from turnlog.core.channel_interface import Channel, ChannelPost
from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.feature import DoctorFinding, Feature, FeatureContext, Runtime
from turnlog.core.identity.outsiders import Outsiders, group_named
from turnlog.core.identity.rights import CHAT, agent_right, allows
from turnlog.core.log.turn_config import SOURCES
from turnlog.core.runner.agent_registry import unknown_tools
from turnlog.core.store.extension import StoreExtension
from turnlog.core.store.identity import outside_groups
from turnlog.core.store.sql import Tx
from turnlog.core.tools.errors import Unavailable
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.channels import answers, erasure, metrics, replies, retention, routes
from turnlog.features.channels.cards import changes as card_changes
from turnlog.features.channels.cards.changes import shows_cards
from turnlog.features.channels.configured import ConfiguredChannel
from turnlog.features.channels.routes import RunningChannels
from turnlog.features.channels.settings import ChannelsConfig
from turnlog.features.channels.splitting import MIN_CHARS
from turnlog.features.channels.tables import posts
from turnlog.telemetry.service import Telemetry
from turnlog.util.errors import ConfigError, describe_extra
from turnlog.util.json_text import JsonObject


class ChannelsFeature(Feature):
    def __init__(self, context: FeatureContext) -> None:
        super().__init__(context)
        self._channels: dict[str, Channel] = {}
        self._sections = ChannelsConfig.of(context.config).channels
        self._configured = [] if context.offline else list(self._build_configured())
        for channel in (*self._configured, *context.channels):
            self._add(channel)
        if context.offline and self._sections.email:
            self._add(_OfflineEmail(self._sections.email))
        for name in () if context.offline else ChannelsConfig.of(context.config).approvals.send_to:
            if not (name in self._channels and shows_cards(self._channels[name])):
                raise ConfigError(context.config.where("approvals.send_to"), f"no channel {name!r} shows cards")

    def secrets(self) -> list[str]:
        variables = [name for _, section in self._sections if section for name in section.secret_variables.values()]
        return [secret for name in variables if (secret := self.context.environ.get(name, "").strip())]

    async def doctor(self) -> list[DoctorFinding]:
        findings = []
        for channel in self._configured:
            async with aclosing(channel):
                findings += await channel.doctor()
        return findings

    def tools(self) -> list[ToolSpec]:
        return [replies.reply_tool(channel) for channel in self._channels.values() if channel.governs_replies]

    def routers(self) -> list[APIRouter]:
        return [routes.router, routes.open_router]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        self.context.services.add(running := RunningChannels())
        self.context.services.get(Telemetry).collectors["channels"] = partial(metrics.collect, running.values())
        async with AsyncExitStack() as stack:
            for name, channel in self._channels.items() if runtime.runs_turns else ():
                from turnlog.features.channels.service import ChannelService

                if channel.agent not in runtime.agents:
                    raise ConfigError(f"channels.{name}.agent", f"there is no agent {channel.agent!r}")
                if channel.outsiders:
                    await self._start_outsiders(channel, channel.outsiders, runtime)
                running[name] = ChannelService(channel, self.context)
                await stack.enter_async_context(running[name].running(listens=not runtime.is_worker))
            yield

    @classmethod
    def store_extension(cls, config: Config, folder: DataFolder) -> StoreExtension:
        send_to = ChannelsConfig.of(config).approvals.send_to

        def mark_changes(tx: Tx) -> None:
            if any(at.thread.thread_id.startswith(answers.THREAD_PREFIX) for at, _ in tx.written):
                answers.mark_changed_turns(tx)
                replies.record_unsent(tx)
            card_changes.mark_written(send_to, tx)

        def empty_thread(tx: Tx, thread_key: int) -> None:
            answers.mark_deleted_drafts(tx, thread_key)
            erasure.erase_thread(tx, thread_key)

        days = ChannelsConfig.of(config).retention.channel_message_days
        return StoreExtension(
            thread_tables=[posts],
            prunable=[(retention.MESSAGES, days), (retention.DELIVERIES, days)],
            before_commit=mark_changes,
            exports={"pending_messages": erasure.EXPORT},
            keeps_thread=erasure.has_pending,
            on_user_erased=erasure.erase_user,
            on_content_erased=erasure.erase_copies,
            before_thread_emptied=empty_thread,
            on_threads_deleted=card_changes.mark_deleted,
        )

    def _build_configured(self) -> Iterator[ConfiguredChannel]:
        """Each adapter is imported only if it is used, since its library is an extra."""
        if self._sections.email:
            for module in ("aiosmtplib", "imapclient", "lxml"):
                _require_extra("email", module)
            from turnlog.features.channels.email.channel import EmailChannel

            yield EmailChannel(self._sections.email, self.context)
        if self._sections.slack:
            _require_extra("slack", "slack_sdk")
            from turnlog.features.channels.slack.channel import SlackChannel

            yield SlackChannel(self._sections.slack, self.context)

    def _add(self, channel: Channel) -> None:
        name = getattr(channel, "name", "")
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name):
            raise ConfigError(type(channel).__name__, "needs a `name` of up to 32 lower-case letters, digits or _")
        if name in (*SOURCES, *self._channels):
            raise ConfigError(f"channels.{name}", "this name is taken")
        if channel.max_chars < MIN_CHARS:
            raise ConfigError(f"channels.{name}.max_chars", f"must be at least {MIN_CHARS}")
        if channel.edit_every_s and type(channel).edit is Channel.edit:
            raise ConfigError(f"channels.{name}.edit_every_s", "needs the method `edit`")
        if shows_cards(channel) and type(channel).edit is Channel.edit:
            raise ConfigError(f"channels.{name}.private_address", "needs the method `edit`")
        if channel.outsiders:
            self._add_outsiders(name, channel.outsiders)
        self._channels[name] = channel

    def _add_outsiders(self, name: str, outsiders: Outsiders) -> None:
        roles, role, where = self.context.roles, outsiders.staff_role, f"channels.{name}.staff_role"
        if not roles.host_has_roles and (problem := roles.role_problem(role)):
            raise ConfigError(where, problem)
        if role in roles.by_name and CHAT not in roles.rights_of(role):
            raise ConfigError(where, f"the role {role!r} lacks the right {CHAT!r}, so it could approve nothing")
        roles.outsiders[name] = outsiders

    async def _start_outsiders(self, channel: Channel, outsiders: Outsiders, runtime: Runtime) -> None:
        group_id = group_named(channel.name)
        if not allows(self.context.roles.outside_rights(group_id), agent_right(channel.agent)):
            raise ConfigError(f"channels.{channel.name}.agent", "outside users cannot use a coding CLI")
        for problem in unknown_tools(outsiders.tools, runtime.tool_runtime.resolver.declared.specs):
            raise ConfigError(f"channels.{channel.name}.tools", problem)
        await runtime.store.write(outside_groups.put, channel.org_id, group_id, outsiders.staff_role)


class _OfflineEmail(Channel):
    """Email on a server that runs no turns. It declares the reply tool and the senders' limits, and needs no secret."""

    name = "email"
    governs_replies = True

    def __init__(self, outsiders: Outsiders) -> None:
        self.outsiders = outsiders

    async def post(self, address: JsonObject, post: ChannelPost) -> str:
        raise Unavailable("This server sends no mail.")


def _require_extra(name: str, module: str) -> None:
    if not find_spec(module):
        raise ConfigError(f"channels.{name}", f"needs {describe_extra(name)}")
