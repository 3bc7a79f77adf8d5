"""`turnlog backup` and `turnlog restore`."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from turnlog.cli.options import AppSpec, ConfigFile, DataDir
from turnlog.cli.project import Project
from turnlog.cli.terminal import local_time, say, tell


def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="The file to make. It must not exist.")],
    with_key: Annotated[
        bool, Option("--with-key", help="Add the key that opens the connections' credentials.")
    ] = False,
    config: ConfigFile = None,
    data: DataDir = None,
    app: AppSpec = None,
) -> None:
    """Save the whole store as it stands, also beside a running server."""
    from turnlog import maintenance

    site = Project(config, data, app=app, run_turns=False).site
    damage = asyncio.run(maintenance.back_up(site, file.expanduser(), with_key=with_key))
    say(f"Wrote {file} ({file.expanduser().stat().st_size:,} bytes). It holds the whole database, unencrypted.")
    say(f"The key to the connections' credentials is {'in it' if with_key else 'not in it (--with-key adds it)'}.")
    say("The configuration, the owner's token and sandbox workspaces are not in it.")
    if damage:
        tell("\n".join(["The store is damaged, and so is this backup. Keep your earlier backups.", *damage]))
        raise Exit(1)


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="A file that `turnlog backup` made.")],
    replace: Annotated[
        bool, Option("--replace", help="Take the place of a store that is there. A copy of it is kept.")
    ] = False,
    config: ConfigFile = None,
    data: DataDir = None,
    app: AppSpec = None,
) -> None:
    """Put a backup in place. Stop the server first. Work that was unfinished then waits for a person."""
    from turnlog import maintenance

    site = Project(config, data, app=app, run_turns=False).site
    restored = asyncio.run(maintenance.restore(site, file.expanduser(), replace=replace))
    say(f"Restored the store as it was at {local_time(restored.manifest.made_at)}.")
    if restored.breaches:
        tell("\n".join(["The backup has these breaches, and so has the store:", *restored.breaches]))
    if restored.waiting_turns:
        say(f"Unfinished turns that now wait for their users: {restored.waiting_turns}. See: turnlog inputs")
    if restored.sealed and "keys" not in restored.manifest.files:
        say(f"Connections that open only with the original server's key: {restored.sealed}.")
    if restored.replaced:
        say(f"The store that was there is in {restored.replaced}. Run no server on it, and delete it when you can.")
        say("The next server deletes the workspaces of threads that the backup lacks. Copy what you need first.")
    if restored.carried and restored.carried.count:
        say(f"Requests that it accepted after the backup, and that a repeat will not run: {restored.carried.count}.")
    if restored.carried and restored.carried.is_complete:
        say("Tokens that were revoked and users who were offboarded after the backup stay so.")
    else:
        say("Idempotency keys used after the backup may be missing. Clear your clients' retry queues before you start.")
        say("Revoked tokens and offboarded users may be back. Revoke and offboard them again.")
    say("Whatever was deleted or erased after the backup is back, and so are shares and roles. Do that again.")
