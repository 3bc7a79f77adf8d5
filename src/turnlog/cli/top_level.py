"""The options of the commands that run, set up or maintain a server.

Each command imports its implementation when it runs, so that it does not load the other commands' libraries.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, BadParameter, Option

from turnlog.cli.options import (
    AgentName,
    AppSpec,
    AsJson,
    ConfigFile,
    DataDir,
    Demo,
    Effort,
    InLatestThread,
    InThread,
    ModelName,
    ProfileName,
    ServerUrl,
)
from turnlog.cli.preload import loading_libraries
from turnlog.cli.project import Project

if TYPE_CHECKING:
    from turnlog.client.client import SendOptions


def serve(
    config: ConfigFile = None,
    data: DataDir = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="NUMBER", help="The port. 0 picks a free one.")] = 8700,
    model: ModelName = None,
    demo: Demo = False,
    or_demo: Annotated[bool, Option("--or-demo", help="Start the demo if no model is configured.")] = False,
    app: AppSpec = None,
    reload: Annotated[bool, Option("--reload", help="Restart when a Python or TOML file changes.")] = False,
) -> None:
    project = Project(config, data, model, demo, app, or_demo=or_demo)
    if reload:
        from turnlog.cli.reload import serve_and_reload

        serve_and_reload(project)
    else:
        with loading_libraries():
            from turnlog.cli.commands.serve import serve

        serve(project, host, port)


def worker(
    config: ConfigFile = None,
    data: DataDir = None,
    app: AppSpec = None,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address for --port.")] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=1, max=65535, metavar="NUMBER", help="Serve /healthz and /metrics on this port.")
    ] = None,
) -> None:
    with loading_libraries():
        from turnlog.cli.commands.serve import work

    work(Project(config, data, app=app), host, port)


def chat(
    thread: InThread = None,
    latest: InLatestThread = False,
    agent: AgentName = None,
    profile: ProfileName = None,
    effort: Effort = None,
    url: ServerUrl = None,
    config: ConfigFile = None,
    data: DataDir = None,
    model: ModelName = None,
    demo: Demo = False,
    app: AppSpec = None,
) -> None:
    from turnlog.cli.commands.chat import chat
    from turnlog.cli.conversation.follow import ThreadChoice
    from turnlog.cli.find_server import with_client

    project, choice = Project(config, data, model, demo, app), ThreadChoice(thread, latest)
    options: SendOptions = {"agent": agent, "profile": profile, "effort": effort}
    raise typer.Exit(with_client(project, url, lambda client: chat(client, choice, options), share=True))


def run(
    message: Annotated[str, Argument(metavar="MESSAGE", help="Default: standard input.", show_default=False)] = "-",
    attach: Annotated[
        list[Path] | None, Option("--attach", metavar="FILE", help="A file to send with the message. Repeatable.")
    ] = None,
    encoding: Annotated[
        str | None, Option("--encoding", metavar="NAME", help="The encoding of attached text. Default: detected.")
    ] = None,
    as_json: AsJson = False,
    thread: InThread = None,
    latest: InLatestThread = False,
    agent: AgentName = None,
    profile: ProfileName = None,
    effort: Effort = None,
    key: Annotated[
        str | None,
        Option("--key", metavar="KEY", help="An idempotency key for --thread. A repeat prints the first answer."),
    ] = None,
    wait: Annotated[bool, Option("--wait", help="If a call needs approval, wait until someone decides.")] = False,
    skip_approvals: Annotated[
        bool, Option("--skip-approvals", help="Run calls without approval. Needs that right. Deny rules still apply.")
    ] = False,
    untrusted: Annotated[bool, Option("--untrusted", help="Mark the message as outside content.")] = False,
    url: ServerUrl = None,
    config: ConfigFile = None,
    data: DataDir = None,
    model: ModelName = None,
    demo: Demo = False,
    app: AppSpec = None,
) -> None:
    from turnlog.cli.commands.run import RunRequest, read_message, run
    from turnlog.cli.conversation.follow import ThreadChoice

    if key and not thread:
        raise BadParameter("a key holds within one thread, so it needs --thread.", param_hint="--key")
    project, choice = Project(config, data, model, demo, app), ThreadChoice(thread, latest)
    options: SendOptions = {"agent": agent, "profile": profile, "effort": effort, "skip_approvals": skip_approvals}
    options["untrusted"] = untrusted
    request = RunRequest(read_message(message), choice, key, options, wait, attach or (), encoding)
    raise typer.Exit(run(project, url, request, as_json))


def init(folder: Annotated[Path, Argument(metavar="DIR", help="The folder to write to.")] = Path()) -> None:
    from turnlog.cli.commands.init import init

    init(folder)


def check(config: ConfigFile = None, model: ModelName = None, app: AppSpec = None, as_json: AsJson = False) -> None:
    from turnlog.cli.commands.check import check

    raise typer.Exit(check(Project(config, model=model, app=app), as_json))


def doctor(config: ConfigFile = None, data: DataDir = None, model: ModelName = None, app: AppSpec = None) -> None:
    from turnlog.cli.commands.doctor import doctor

    raise typer.Exit(doctor(Project(config, data, model, app=app)))


def migrate(config: ConfigFile = None, data: DataDir = None, app: AppSpec = None) -> None:
    from turnlog.cli.commands.maintenance import migrate

    migrate(Project(config, data, app=app, run_turns=False))


def verify(config: ConfigFile = None, data: DataDir = None, app: AppSpec = None) -> None:
    from turnlog.cli.commands.maintenance import verify

    raise typer.Exit(verify(Project(config, data, app=app, run_turns=False)))


def inspect(
    turn_id: Annotated[str, Argument(metavar="TURN_ID", help="An id from `run --json` or `threads show`.")],
    config: ConfigFile = None,
    data: DataDir = None,
    app: AppSpec = None,
) -> None:
    from turnlog.cli.commands.maintenance import inspect

    inspect(Project(config, data, app=app, run_turns=False), turn_id)
