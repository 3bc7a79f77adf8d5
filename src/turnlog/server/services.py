"""The services of a running server, which every interface uses, and the function that builds them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from turnlog.core.config.models import DEFAULT_MODEL, DEMO_MODEL
from turnlog.core.feature import ServiceRegistry
from turnlog.core.identity.caller import Caller
from turnlog.core.identity.rights import agent_right, allows
from turnlog.core.periodic import PeriodicTask
from turnlog.core.runner.deps import RunnerDeps
from turnlog.core.schemas.threads import AgentInfo, ServerInfo, SizeLimits, UserInfo
from turnlog.core.store.identity import outside_groups
from turnlog.core.store.store import Store
from turnlog.core.threads.approvals import ApprovalService
from turnlog.core.threads.attachments import AttachmentService
from turnlog.core.threads.calls import CallService
from turnlog.core.threads.deletion import DeletionService
from turnlog.core.threads.effects import EffectService
from turnlog.core.threads.inputs import InputService
from turnlog.core.threads.model_profiles import ProfileService
from turnlog.core.threads.threads import ShareService, ThreadService
from turnlog.core.threads.turn_states import TurnStateService
from turnlog.core.threads.turns import TurnService
from turnlog.core.tools.call_context import ToolRuntime
from turnlog.core.tools.job_callback_service import JobService
from turnlog.server.auth.access_monitor import AccessMonitor
from turnlog.server.auth.tokens import TokenService
from turnlog.server.auth.users import UserService
from turnlog.server.clock_monitor import ClockMonitor
from turnlog.server.setup import Setup

if TYPE_CHECKING:
    from turnlog.core.threads.usage_reports import UsageService
    from turnlog.core.tools.connection_service import ConnectionService
    from turnlog.core.tools.service import ToolService
    from turnlog.server.audit_log import AuditService

T = TypeVar("T")

EXPIRE_EVERY_S = 1.0
MONITOR_EVERY_S = 1.0
INDEX_EVERY_S = 10.0
CLEAN_UP_EVERY_S = 30.0


@dataclass(frozen=True)
class Services:
    """The services that only administration needs are imported and built on first use."""

    setup: Setup
    tool_runtime: ToolRuntime
    store: Store
    info: ServerInfo
    turns: TurnService
    calls: CallService
    threads: ThreadService
    deletion: DeletionService
    inputs: InputService
    approvals: ApprovalService
    effects: EffectService
    jobs: JobService
    attachments: AttachmentService
    turn_states: TurnStateService
    profiles: ProfileService
    shares: ShareService
    users: UserService
    tokens: TokenService
    access_monitor: AccessMonitor
    #: The server's own secrets, which are masked in results and logs.
    secrets: tuple[str, ...]
    registry: ServiceRegistry

    @cached_property
    def reports(self) -> "UsageService":
        from turnlog.core.threads.usage_reports import UsageService

        return UsageService(self.store, self.setup.config.settings.budget)

    @cached_property
    def audit_log(self) -> "AuditService":
        from turnlog.server.audit_log import AuditService

        return AuditService(self.store)

    @cached_property
    def connections(self) -> "ConnectionService":
        from turnlog.core.tools.connection_service import ConnectionService

        return ConnectionService(self.store, self.setup.vault)

    @cached_property
    def tools(self) -> "ToolService":
        from turnlog.core.tools.service import ToolService

        return ToolService(self.store, self.tool_runtime)

    def get(self, kind: type[T]) -> T:
        """Return a feature, or a service that a feature provides."""
        return self.registry.get(kind)

    async def describe(self, caller: Caller) -> ServerInfo:
        """Return `info` with the fields that depend on the caller: agents, default model and attachment kinds."""
        models = await self.profiles.main_models(caller)
        name = models[0].name if models else ""
        user = await self.users.get(caller, caller.user_id)
        for_caller = {
            "model": name,
            "agents": [agent for agent in self.info.agents if allows(caller.rights, agent_right(agent.name))],
            "demo": name == DEMO_MODEL,
            "attachment_kinds": [*dict.fromkeys(kind for model in models for kind in model.attachments), "text"],
            "user": UserInfo(
                user_id=user.user_id,
                org_id=user.org_id,
                name=user.name,
                role=user.role,
                rights=sorted(caller.rights),
                outside_threads=await self.store.read(outside_groups.is_staff, caller),
            ),
        }
        return self.info.model_copy(update=for_caller)

    def periodic_tasks(self) -> list[PeriodicTask]:
        return [
            PeriodicTask(self.inputs.expire_overdue, EXPIRE_EVERY_S),
            PeriodicTask(ClockMonitor(self.store).repair_rollback, MONITOR_EVERY_S),
            PeriodicTask(self.access_monitor.cancel_outdated, MONITOR_EVERY_S),
            PeriodicTask(self.deletion.finish_abandoned, CLEAN_UP_EVERY_S),
            PeriodicTask(self.attachments.drop_unsent, CLEAN_UP_EVERY_S),
            PeriodicTask(self.threads.update_search_index, INDEX_EVERY_S, first_after_s=INDEX_EVERY_S),
            PeriodicTask(self._update_usage_sums, CLEAN_UP_EVERY_S, first_after_s=INDEX_EVERY_S),
        ]

    async def _update_usage_sums(self) -> None:
        await self.reports.update_sums()


def build_services(
    setup: Setup, store: Store, deps: RunnerDeps, version: str, owner_token: str, *, run_turns: bool
) -> Services:
    profile_registry = setup.profiles if run_turns else None
    default = dict.fromkeys(setup.agents, DEFAULT_MODEL) if DEFAULT_MODEL in setup.models.references else {}
    references = {**default, **setup.config.agent_models} if run_turns else {}
    models = {agent: setup.profiles.choose(reference, None) for agent, reference in references.items()}
    own_models = {agent: model.name for agent, model in models.items() if agent in setup.config.agent_models}
    profiles = ProfileService(store, setup.profiles, list(setup.models.references))
    info = ServerInfo(
        version=version,
        agents=[
            AgentInfo(
                name=agent.name,
                description=agent.description,
                cli=agent.name in setup.driven_agents,
                model=own_models.get(agent.name),
            )
            for agent in setup.agents.values()
        ],
        limits=SizeLimits.model_validate(store.limits, from_attributes=True),
    )
    tool_runtime, per_minute = deps.invoker.tool_runtime, setup.config.settings.rate_limits.messages_per_minute
    turns = TurnService(store, setup.agents, profile_registry, setup.on_admit, deps.schemas, per_minute=per_minute)
    tokens = TokenService(store, setup.roles, owner_token)
    return Services(
        setup=setup,
        tool_runtime=tool_runtime,
        store=store,
        info=info,
        turns=turns,
        calls=CallService(store, turns, tool_runtime, setup.agents, profile_registry, per_minute=per_minute),
        threads=ThreadService(store),
        deletion=DeletionService(store, deps.forget),
        inputs=InputService(store, setup.resolver, deps.schemas, models),
        approvals=ApprovalService(store, tool_runtime.approvals),
        effects=EffectService(store),
        jobs=JobService(store, tool_runtime, setup.config.settings.rate_limits.callbacks_per_minute),
        attachments=AttachmentService(store, profiles, setup.hooks),
        turn_states=TurnStateService(store),
        profiles=profiles,
        shares=ShareService(store),
        users=UserService(store, setup.roles, tokens),
        tokens=tokens,
        access_monitor=AccessMonitor(store),
        secrets=tool_runtime.secrets,
        registry=setup.context.services,
    )
