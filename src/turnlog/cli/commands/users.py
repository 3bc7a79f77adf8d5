"""`turnlog users`: lists, adds, changes and offboards users."""

from functools import partial
from typing import Annotated

from typer import Argument, BadParameter, Option

from turnlog.cli.listing import echo_list, listing_group, read_all_pages
from turnlog.cli.options import AsJson, InOrg, Yes, confirm_unless
from turnlog.cli.output import echo, echo_err, echo_json
from turnlog.cli.server_options import ServerTarget, with_server
from turnlog.core.schemas.users import User

UserId = Annotated[str, Argument(metavar="USER_ID", help="A value from `turnlog users`.")]
ROLE = Option("--role", metavar="ROLE", help="A value from `turnlog users roles`.")

commands = listing_group()


@commands.command("list")
@with_server
def list_users(server: ServerTarget, org: InOrg = None, as_json: AsJson = False) -> None:
    """List the organisation's users. `turnlog users` alone does the same."""
    users = server.call(lambda client: read_all_pages(partial(client.users.list, org_id=org), "users"))
    echo_list(users, as_json, _row, "There are no users. Add one with: turnlog users add NAME")


@commands.command()
@with_server
def outside(
    server: ServerTarget,
    address: Annotated[str, Argument(metavar="[ADDRESS]", help="A part of their address.", show_default=False)] = "",
    org: InOrg = None,
    as_json: AsJson = False,
) -> None:
    """List outside users: channels' senders who have no account. `offboard` blocks one.

    Blocking stops their turns, and sets their new messages aside without a reply. It covers every `+tag` of a mail
    address, and mail that shows the address without being authenticated. Blocking such a mail's user never blocks the
    address's authenticated mail.
    """
    users = server.call(lambda client: read_all_pages(partial(client.users.outside, address, org_id=org), "users"))
    echo_list(users, as_json, _row, "No outside user was found.")


@commands.command()
@with_server
def add(
    server: ServerTarget,
    name: Annotated[str, Argument(metavar="NAME", help="The user's name.")],
    role: Annotated[str, ROLE] = "member",
    org: InOrg = None,
    as_json: AsJson = False,
) -> None:
    """Add a user, and print their first token."""
    user = server.call(lambda client: client.users.add(name, role, org_id=org))
    if as_json:
        echo_json(user.model_dump())
    else:
        echo_err(f"Added {user.user_id}, with the role {user.role}. Their token is not shown again:")
        echo(user.token)


@commands.command("set")
@with_server
def change(
    server: ServerTarget,
    user_id: UserId,
    role: Annotated[str | None, ROLE] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The new name.")] = None,
    email: Annotated[
        str | None, Option("--email", metavar="ADDRESS", help="An address that you know is theirs, or '' for none.")
    ] = None,
    org: InOrg = None,
) -> None:
    """Change a user's role, name or email. A new role applies immediately, also to their running turns."""
    if role is None and name is None and email is None:
        raise BadParameter("give --role, --name or --email.")
    user = server.call(lambda client: client.users.change(user_id, name=name, role=role, email=email, org_id=org))
    echo(f"{user.name} has the role {user.role}{f', and the email {user.email}' if user.email else ''}.")


@commands.command()
@with_server
def offboard(server: ServerTarget, user_id: UserId, org: InOrg = None, yes: Yes = False) -> None:
    """Offboard a user: revoke their tokens and sessions, and stop their turns. Their threads are kept."""
    confirm_unless(yes, f"Offboard {user_id}, and stop all their turns?")
    user = server.call(lambda client: client.users.change(user_id, active=False, org_id=org))
    echo(f"Offboarded {user.name}.")


@commands.command()
@with_server
def reinstate(server: ServerTarget, user_id: UserId, org: InOrg = None) -> None:
    """Reinstate an offboarded user. Their old tokens stay revoked."""
    user = server.call(lambda client: client.users.change(user_id, active=True, org_id=org))
    echo(f"Reinstated {user.name}.")
    if user.origin == "local":
        echo_err(f"Give them a token with: turnlog tokens create NAME --user {user_id}{f' --org {org}' if org else ''}")


@commands.command()
@with_server
def roles(server: ServerTarget, as_json: AsJson = False) -> None:
    """List the roles and their rights."""
    known = server.call(lambda client: client.users.roles()).roles
    echo_list(known, as_json, lambda role: [role.name, " ".join(role.rights) or "(only reads)"], "There are no roles.")


def _row(user: User) -> list[str]:
    state = "active" if user.active else "blocked" if user.origin == "outside" else "offboarded"
    return [user.user_id, user.role, state, f"{user.name} <{user.email}>" if user.email else user.name]
