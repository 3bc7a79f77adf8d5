"""The API's resources for triggers, shared by the routes and the client."""

from typing import Literal

from turnlog.core.schemas.threads import Resource, TurnStatus

DeliveryOutcome = Literal["started", "skipped", "failed"]


class TriggerReceipt(Resource, frozen=True):
    """The turn that a delivery started."""

    #: None if that is no longer known, because of retention or a restore.
    turn_id: str | None


class TriggerDelivery(Resource, frozen=True):
    """One entry in a trigger's history: a run, a skip or a failure."""

    number: int
    #: The sender's id for it.
    delivery_id: str
    event_name: str
    received_at: str
    #: The user whom it runs as.
    user_id: str
    outcome: DeliveryOutcome
    #: For a skip: `ping` (the sender only tested the address), `filtered` (`when` is false), `missing_field` (`when`
    #: reads a field that the payload lacks) or `when_failed` (`when` met a null or another type, or gave no boolean).
    #: For a failure: the error code of the refused run.
    reason: str | None
    #: It started a run, and its signed body had come before under another id.
    possible_repeat: bool
    thread_id: str | None
    turn_id: str | None
    turn_status: TurnStatus | None
    #: The `partial_reason` of that turn, such as `content_filter`.
    partial_reason: str | None
    #: How many of that turn's calls still have an unknown outcome.
    unknown_outcomes: int


class TriggerDeliveryPage(Resource, frozen=True):
    deliveries: list[TriggerDelivery]
    has_more: bool
    next_cursor: str | None


class Trigger(Resource, frozen=True):
    """A webhook that starts turns, as `turnlog.toml` defines it."""

    name: str
    kind: str
    #: The address to give the sender. It is only a path unless `server.public_url` is set.
    url: str
    when: str | None
    text: str
    agent: str
    user_id: str
    #: The newest delivery that was not skipped.
    last_delivery: TriggerDelivery | None


class TriggerList(Resource, frozen=True):
    triggers: list[Trigger]
