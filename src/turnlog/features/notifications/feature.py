"""Outgoing webhooks: checks their settings, has the store write them, and runs a courier for each address."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial

from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.feature import Feature, FeatureContext, PeriodicTask, Runtime
from turnlog.core.log.events import EventData
from turnlog.core.periodic import repeat
from turnlog.core.store.extension import StoreExtension
from turnlog.core.store.rows import EventPosition
from turnlog.core.store.store import Store
from turnlog.features.notifications import payloads, tables
from turnlog.features.notifications import store as outbox
from turnlog.features.notifications.settings import NotificationsConfig
from turnlog.features.notifications.webhook_sender import HOUR_S, WAITS_S, Address, WebhookSender
from turnlog.telemetry.service import Telemetry
from turnlog.util import webhook_signatures
from turnlog.util.errors import ConfigError
from turnlog.util.network import proxy_for
from turnlog.util.units import DAY_S

logger = logging.getLogger(__name__)

STOP_WAIT_S = 1
# While settings are rolled out, an address that this process does not know may be another's.
UNKNOWN_ADDRESS_S = DAY_S
# With room for a wait's jitter.
LONGEST_RETRY_S = 1.5 * max(WAITS_S)


class NotificationsFeature(Feature):
    def __init__(self, context: FeatureContext) -> None:
        super().__init__(context)
        config, environ, offline = context.config, context.environ, context.offline
        self._config, self._environ = config, environ
        self._addresses: list[Address] = []
        faults = []
        for name in () if offline else NotificationsConfig.of(config).notifications:
            try:
                self._addresses.append(self._checked(name))
            except ConfigError as error:
                faults += error.problems
        if faults:
            raise ConfigError(*faults[0], *faults[1:])

    def secrets(self) -> list[str]:
        values = (
            self._environ.get(one.secret_env, "") for one in NotificationsConfig.of(self._config).notifications.values()
        )
        return [secret.removeprefix("whsec_") for value in values for secret in value.replace(",", " ").split()]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        store, telemetry = runtime.store, self.context.services.get(Telemetry)

        async def drop_unaddressed_notifications() -> None:
            known = NotificationsConfig.of(self._config).notifications
            for name in await store.read(outbox.overdue_addresses, UNKNOWN_ADDRESS_S, besides=known):
                if count := await store.write_in_thread(outbox.drop_overdue, name, UNKNOWN_ADDRESS_S):
                    telemetry.notifications(name, "given_up").inc(count)
                    logger.warning("notifications.%s is no longer configured: gave up %d", name, count)

        if runtime.runs_turns:
            runtime.periodic_tasks.append(PeriodicTask(drop_unaddressed_notifications, HOUR_S))
        async with self._delivering(store, telemetry) if runtime.runs_turns and self._addresses else nullcontext():
            yield

    @classmethod
    def store_extension(cls, config: Config, folder: DataFolder) -> StoreExtension:
        is_used = bool(NotificationsConfig.of(config).notifications)
        return StoreExtension(
            thread_tables=[tables.outbox],
            before_commit=partial(payloads.add_for_written, config) if is_used else None,
            after_clock_rollback=_bring_retries_forward,
        )

    @asynccontextmanager
    async def _delivering(self, store: Store, telemetry: Telemetry) -> AsyncIterator[None]:
        from turnlog.util.http_session import open_session  # aiohttp is slow to load, and most servers need none

        ca_file = self._config.settings.network.ca_file
        session = open_session(self._config.resolve(ca_file) if ca_file else None, self._environ)
        couriers = [WebhookSender(address, store, session, telemetry) for address in self._addresses]

        def wake(at: EventPosition, event: EventData) -> None:
            for courier in couriers if payloads.kind_of(at, event) else ():
                courier.wake()

        async with AsyncExitStack() as stack:
            stack.push_async_callback(session.close)
            for courier in couriers:
                stack.callback(courier.abandon)
                stack.callback(asyncio.create_task(repeat(courier.deliver_notifications, 0)).cancel)
            store.after_commit.append(wake)
            stack.callback(store.after_commit.remove, wake)
            yield
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*(courier.finish() for courier in couriers)), STOP_WAIT_S)

    def _checked(self, name: str) -> Address:
        settings, where = (
            NotificationsConfig.of(self._config).notifications[name],
            self._config.where(f"notifications.{name}"),
        )
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ConfigError(where, "must be named with 1 to 64 letters, digits, _ or -")
        proxy_for(settings.url, self._environ)
        # The setting is not quoted, since somebody will put the secret itself there.
        if not (secret := self._environ.get(settings.secret_env, "").strip()):
            raise ConfigError(f"{where}.secret_env", "names an environment variable that is not set")
        try:
            return Address(name, settings.url, webhook_signatures.keys_in(secret))
        except ValueError as error:
            raise ConfigError(f"{where}.secret_env", f"the value of {settings.secret_env} {error}") from None


async def _bring_retries_forward(store: Store) -> None:
    if await store.read(outbox.has_later_than, LONGEST_RETRY_S):
        await store.write(outbox.bring_forward, LONGEST_RETRY_S)
