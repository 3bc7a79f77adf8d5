"""Outside users: a channel's senders who have no account.

Such a user's id is `@outside:CHANNEL:RANDOM`. Every turn, step, charge and input carries its user's id, so none can
lose the limits that follow from it.
"""

from pydantic import Field

from turnlog.core.config.fields import Count, Name, Section, Usd

OUTSIDE_ROLE = "@outside"
OUTSIDE_PREFIX = f"{OUTSIDE_ROLE}:"
#: The random part of a user's id starts with this if their sender may be forged.
UNVERIFIED = "unverified"


class Outsiders(Section):
    """What a channel's outside users may do. Set it as `Channel.outsiders`.

    The defaults are those of `[channels.email]`. `staff_role` needs the right `chat`. Only `day_messages` limits a
    day's use of a model with no price. `tools` need not list `read_result` or `search_tools`. A user's id is
    `@outside:CHANNEL:` and a random part.

    A rule's `approver` replaces `staff_role` for the calls that the rule matches, and so does `admin` for a rule with
    only `self_approval = false`. A new `staff_role` also gets the earlier threads and the pending inputs. If the
    channel is removed, its last role keeps them, and its users' turns can call no tool.
    """

    tools: list[Name] = Field(
        default=[],
        description="The only tools that their turns get, as names or globs, whichever agent runs them. Built-in tools "
        "such as `handoff` and `delegate` must be listed too.",
    )
    staff_role: Name = Field(
        default="admin",
        description="The role that reads their threads, and gets their approvals, questions and unknown outcomes.",
    )
    user_day_usd: Usd = Field(default=1.0, description="The most that one of them may spend in a UTC day.")
    day_usd: Usd = Field(default=20.0, description="The most that all of them together may spend in a UTC day.")
    day_messages: Count = Field(
        default=1000, description="The most messages from all of them that start turns in a UTC day."
    )
    unverified_share: float = Field(
        default=0.1,
        gt=0,
        le=1,
        description="The part of `day_usd` and of `day_messages` that senders who may be forged can use together.",
    )


def is_outside(user_id: str) -> bool:
    return user_id.startswith(OUTSIDE_PREFIX)


def group_named(channel: str) -> str:
    """The id of the group of a channel's outside users. It is the start of their ids."""
    return f"{OUTSIDE_PREFIX}{channel}:"


def channel_of(user_id: str) -> str | None:
    """The channel of an outside user. None for any other user."""
    return user_id.split(":")[1] if is_outside(user_id) else None


def is_unverified(user_id: str) -> bool:
    return is_outside(user_id) and user_id.rpartition(":")[2].startswith(UNVERIFIED)


def group_of(user_id: str) -> str | None:
    return None if (channel := channel_of(user_id)) is None else group_named(channel)
