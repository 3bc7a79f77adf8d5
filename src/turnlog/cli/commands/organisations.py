"""`turnlog organisations`: lists and adds organisations."""

from typing import Annotated

from typer import Argument, Option

from turnlog.cli.listing import listing_group, say_all_json, say_table
from turnlog.cli.options import AsJson
from turnlog.cli.server_options import Server, with_server
from turnlog.cli.terminal import local_time, say, tell

InOrg = Annotated[str | None, Option("--org", metavar="ORG_ID", help="For the operator: in that organisation.")]

commands = listing_group("organisations", "List and add organisations, as the operator.")


@commands.command("list")
@with_server
def list_organisations(server: Server, as_json: AsJson = False) -> None:
    """List every organisation. `turnlog organisations` alone does the same."""
    known = server.call(lambda client: client.organisations.list()).organisations
    if as_json:
        say_all_json(known)
    else:
        say_table([[org.org_id, local_time(org.created_at), org.name] for org in known], "There are none.")


@commands.command()
@with_server
def add(
    server: Server,
    org_id: Annotated[str, Argument(metavar="ORG_ID", help="Letters, digits and . _ : -")],
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Default: the id.")] = None,
) -> None:
    """Add an organisation, with no users."""
    server.call(lambda client: client.organisations.add(org_id, name))
    say(f"Added {org_id}.")
    tell(f"Give it an admin with: turnlog users add NAME --role admin --org {org_id}")
