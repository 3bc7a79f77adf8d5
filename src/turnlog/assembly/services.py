"""Builds what a running server offers."""

from turnlog.agent.parts import Parts
from turnlog.assembly.setup import Setup
from turnlog.domain.model_settings import DEFAULT_MODEL
from turnlog.domain.resources import AgentInfo, ServerInfo, SizeLimits
from turnlog.services.attachments import Attachments
from turnlog.services.audits import Audits
from turnlog.services.connections import Connections
from turnlog.services.deletion import Deletion
from turnlog.services.executions import Executions
from turnlog.services.exports import Exports
from turnlog.services.inputs import Inputs
from turnlog.services.jobs import Jobs
from turnlog.services.memories import Memories
from turnlog.services.people import People
from turnlog.services.privacy import Privacy
from turnlog.services.profiles import Profiles
from turnlog.services.replay import Replay
from turnlog.services.reports import Reports
from turnlog.services.scheduler import Scheduler
from turnlog.services.schedules import Schedules
from turnlog.services.services import Services
from turnlog.services.shares import Shares
from turnlog.services.skills import Skills
from turnlog.services.thread_files import ThreadFiles
from turnlog.services.threads import Threads
from turnlog.services.tokens import Tokens
from turnlog.services.tools import Tools
from turnlog.services.turns import Turns
from turnlog.services.watch import AccessWatch
from turnlog.store.store import Store


def build_services(
    setup: Setup, store: Store, parts: Parts, version: str, owner_token: str, *, run_turns: bool
) -> Services:
    book = setup.profiles if run_turns else None
    model = setup.models.default if run_turns and DEFAULT_MODEL in setup.models.references else None
    profiles = Profiles(store, setup.profiles, list(setup.models.references))
    info = ServerInfo(
        version=version,
        agents=[
            AgentInfo(name=agent.name, description=agent.description, cli=agent.name in setup.programs.agents)
            for agent in setup.agents.values()
        ],
        limits=SizeLimits.model_validate(store.limits, from_attributes=True),
    )
    toolbox, per_minute = parts.invoker.toolbox, setup.config.settings.rate_limits.messages_per_minute
    turns = Turns(store, setup.agents, book, setup.on_admit, parts.schemas, per_minute=per_minute)
    tokens = Tokens(store, setup.roles, owner_token)
    scheduler = Scheduler(store, setup.roles, turns, book, per_minute=per_minute)
    return Services(
        store=store,
        info=info,
        turns=turns,
        executions=Executions(store, setup.directory, turns, toolbox.tokens, book, per_minute=per_minute),
        threads=Threads(store),
        deletion=Deletion(store, setup.sandbox.workspaces, parts.conversations.forget),
        inputs=Inputs(store, setup.directory, parts.schemas, model),
        jobs=Jobs(store, toolbox, setup.config.settings.rate_limits.callbacks_per_minute),
        tools=Tools(store, toolbox),
        skills=Skills(store, setup.skills, setup.directory),
        mcp=setup.mcp,
        connections=Connections(store, setup.vault),
        memories=Memories(store),
        attachments=Attachments(store, profiles),
        exports=Exports(store),
        thread_files=ThreadFiles(store, setup.directory),
        replay=Replay(store),
        profiles=profiles,
        reports=Reports(store, setup.config.settings.budget),
        schedules=Schedules(store, scheduler, setup.agents, setup.profiles, setup.config.settings.schedules),
        shares=Shares(store),
        privacy=Privacy(store, setup.sandbox.workspaces),
        people=People(store, setup.roles, tokens),
        tokens=tokens,
        audits=Audits(store),
        watch=AccessWatch(store),
        telemetry=setup.telemetry,
    )
