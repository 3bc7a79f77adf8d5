"""Starts the parts in order, and stops them in the reverse order."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from turnlog.agent.advance import advance
from turnlog.agent.briefing import Briefer
from turnlog.agent.coding.pool import Pool
from turnlog.agent.conversations import Conversations
from turnlog.agent.parts import Parts
from turnlog.api.gate import Gate
from turnlog.assembly.services import build_services
from turnlog.assembly.setup import Setup
from turnlog.assembly.toolbox import build_toolbox
from turnlog.domain.chores import repeat
from turnlog.domain.errors import ConfigError, StoreUnavailable
from turnlog.domain.schemaprocess import SchemaChecker
from turnlog.domain.waker import Advance, Engine
from turnlog.engines.local import LocalEngine
from turnlog.engines.temporal_target import ADDRESS_VARIABLE
from turnlog.services.deletion import Deletion
from turnlog.store import fingerprints
from turnlog.store.databases.folderlock import lock_folder
from turnlog.store.store import Store, open_store
from turnlog.tools.invoker import Invoker
from turnlog.tools.sources import Host
from turnlog.tools.vault import KEY_VARIABLE, Vault

logger = logging.getLogger("turnlog")

PRUNE_AFTER_S = 120
PRUNE_EVERY_S = 3600


@asynccontextmanager
async def running(
    setup: Setup, gate: Gate, version: str, *, run_turns: bool, as_worker: bool = False
) -> AsyncIterator[Callable[[], object]]:
    """Yields a function that begins the stop. It is safe to call from a signal handler, or another thread."""
    settings = setup.config.settings
    if as_worker and setup.temporal is None:
        raise ConfigError(
            ADDRESS_VARIABLE, "is not set, and a worker needs it. Without Temporal, `serve` runs the turns"
        )
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(lock_folder(setup.folder, shared=setup.location.url is not None))
        if settings.sandbox.enabled and run_turns and (as_worker or setup.temporal is None):
            await setup.sandbox.try_out(is_cluster=as_worker)
        opening = open_store(setup.location, settings.limits, migrate=settings.server.migrate)
        store = await stack.enter_async_context(opening)
        if settings.retention.max_bytes:
            await stack.enter_async_context(store.room.limited_to(settings.retention.max_bytes))
        await stack.enter_async_context(setup.notifier.running(store, setup.telemetry, delivers=run_turns))
        stack.push_async_callback(setup.models.aclose)
        stack.push_async_callback(setup.research.aclose)
        stack.push_async_callback(setup.fullenrich.aclose)
        stack.push_async_callback(gate.oidc.aclose)
        token = gate.owner_token = gate.owner_token or setup.folder.ensure_secret("token")
        if setup.location.url and run_turns:
            await _warn_of_unshared_secrets(store, token, setup.vault)
        briefer = Briefer(setup.agents, setup.directory, setup.deps, settings.tools.max_shown)
        invoker = Invoker(build_toolbox(setup, gate.owner, token))
        await stack.enter_async_context(setup.telemetry.watching(store, invoker.toolbox.secrets))
        clis = Pool(store, setup.programs, setup.sandbox.workspaces, settings.cli)
        stack.push_async_callback(clis.aclose)
        parts = Parts(setup.models, invoker, briefer, Conversations(store), SchemaChecker(), settings.plans, clis)
        stack.push_async_callback(parts.schemas.aclose)
        for source in setup.directory.sources:
            await stack.enter_async_context(source.running(Host(store, setup.vault, parts.schemas)))
        services = gate.services = build_services(setup, store, parts, version, token, run_turns=run_turns)
        stack.callback(setattr, gate, "services", None)
        # A command's temporary server, or a worker, may have been given another token than the server's.
        if run_turns and not as_worker:
            with suppress(StoreUnavailable):
                await services.tokens.bind_owner_tokens()
        engine = _engine(setup, store, partial(advance, store, parts), run_turns=run_turns, as_worker=as_worker)
        begin_stop = await stack.enter_async_context(_turning(setup, store, engine))
        of_a_server = (_log_warnings(setup), _keep_pruned(setup, services.deletion, store)) if run_turns else ()
        for chore in (services.do_chores(), *of_a_server):
            stack.callback(asyncio.create_task(chore).cancel)
        yield begin_stop


def _engine(setup: Setup, store: Store, advance: Advance, *, run_turns: bool, as_worker: bool) -> Engine:
    if setup.temporal is None:
        return LocalEngine(store, advance, cancels_only=not run_turns)
    from turnlog.engines.temporal.engine import TemporalEngine

    return TemporalEngine(store, setup.temporal, advance if as_worker else None)


@asynccontextmanager
async def _turning(setup: Setup, store: Store, engine: Engine) -> AsyncIterator[Callable[[], object]]:
    try:
        await engine.start()
    except StoreUnavailable as error:
        raise ConfigError(str(setup.location), f"cannot be written: {error.cause}") from None
    stopping = asyncio.Event()

    async def stop_when_told() -> None:
        await stopping.wait()
        await engine.stop(setup.config.settings.server.drain_s)
        store.feed.close()

    stopped = asyncio.create_task(stop_when_told())
    try:
        yield partial(asyncio.get_running_loop().call_soon_threadsafe, stopping.set)
    finally:
        stopping.set()
        await stopped


async def _warn_of_unshared_secrets(store: Store, token: str, vault: Vault) -> None:
    for variable, secrets in (("TURNLOG_TOKEN", [token]), (KEY_VARIABLE, [vault.sealing_key(), *vault.keys])):
        with suppress(StoreUnavailable):
            if not await store.write(fingerprints.record, variable, secrets):
                logger.warning(
                    "%s is not that of the last process to start on this database. All need the same, or what one "
                    "signs or encrypts is refused by another. Where it is unset, each data folder makes its own.",
                    variable,
                )


async def _keep_pruned(setup: Setup, deletion: Deletion, store: Store) -> None:
    # Not during the start, and not in step with the other processes of a cluster.
    await asyncio.sleep(PRUNE_AFTER_S * random.uniform(0.5, 1.5))
    from turnlog.services.retention import Retention

    await repeat(Retention(store, setup.config.settings, deletion).prune_unattended, PRUNE_EVERY_S)


async def _log_warnings(setup: Setup) -> None:
    for warning in [*setup.policy.warnings, *setup.callbacks.warnings, *await setup.models.warnings()]:
        logger.warning("%s", warning)
    for problem in setup.skills.check(setup.directory.declared.specs).problems:
        logger.warning("%s: %s", problem.where, problem.message)
