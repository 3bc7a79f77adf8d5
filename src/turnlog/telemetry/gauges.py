"""How much work stands open, in all organisations together."""

from typing import NamedTuple

from sqlalchemy import case, exists, false, func, select

from turnlog.core.store.sql import Tx, word
from turnlog.core.store.tables import inputs, steps, turns

_IS_OPEN, _IS_STEP = turns.c.end_seq.is_(None), exists().where(steps.c.thread_key == turns.c.thread_key)
_HELD_UP = (
    select(func.coalesce(steps.c.root_turn_id, inputs.c.turn_id))
    .outerjoin_from(inputs, steps, steps.c.thread_key == inputs.c.thread_key)
    .where(inputs.c.status == word("pending"), inputs.c.deferred == false())
)
# One that waits for nothing but its steps is at work.
_ON_STEPS = (turns.c.status == word("waiting")) & turns.c.wake_ms.is_(None) & turns.c.turn_id.not_in(_HELD_UP)
_STATUS = case((_ON_STEPS, word("running")), else_=turns.c.status).label("status")
_STATUSES = select(_STATUS).where(_IS_OPEN, ~_IS_STEP).subquery()
_TURNS = select(_STATUSES.c.status, func.count()).group_by(_STATUSES.c.status)
_STEPS = select(func.count()).select_from(turns).where(_IS_OPEN, _IS_STEP)
_INPUTS = select(func.count()).where(inputs.c.status == word("pending"))


class OpenWork(NamedTuple):
    turns_by_status: dict[str, int]
    steps: int
    pending_inputs: int


def open_work(tx: Tx) -> OpenWork:
    return OpenWork(dict(tx.all(_TURNS)), tx.value(_STEPS), tx.value(_INPUTS))
