"""What a front end's message does to its thread. The log is the history, and a repeated request does nothing new.

MERGED: What a front end's decisions do to its thread's inputs. One that is settled already stays as it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from turnlog.core.agents import DEFAULT_AGENT, NO_PARENT, Admission
from turnlog.core.config.models import ReasoningEffort
from turnlog.core.errors import NotFound, Problem
from turnlog.core.identity.caller import Caller
from turnlog.core.log.state import TurnState
from turnlog.core.schemas.tools import Input
from turnlog.core.store.admission import Replaced
from turnlog.core.threads.turn_states import waits_for_person
from turnlog.core.threads.turns import MAX_ATTACHMENTS
from turnlog.features.frontends import requests
from turnlog.features.frontends.requests import File
from turnlog.server.services import Services
from turnlog.util.json_text import JsonObject


@dataclass(frozen=True, slots=True)
class Sent:
    """A user's message. If it `may_edit`, other content under a known id is an edit, and otherwise a mistake."""

    message_id: str
    text: str
    files: tuple[File, ...]
    agent: str | None
    profile: str | None
    effort: ReasoningEffort | None
    context: JsonObject | None
    regenerate: bool
    may_edit: bool
    #: The client has this message from us, so it is never a new one.
    from_log: bool = False
    #: The protocol cannot say that it means an edit: other content is all there is to go by.
    edit_is_implied: bool = False


class Chat:
    def __init__(self, services: Services, caller: Caller, thread_id: str) -> None:
        self._services, self._caller, self._thread_id = services, caller, thread_id

    async def send(self, sent: Sent) -> str | None:
        """The id of the turn that answers this message. None if the client must first catch up with the thread."""
        known = await self._known_turn(sent)
        if known is None and (sent.from_log or requests.is_ours(sent.message_id)):
            return None  # it was edited away, or deleted
        if known and known.status == "queued" and await self._waiting_turn():
            return None
        uploaded: list[str] = []
        try:
            message = await self._admission(sent, uploaded)
            return await (self._send_again(sent, message, known) if known else self._send_first(sent, message))
        finally:
            # A client that was refused knows no id to delete its files by.
            await self._services.attachments.drop_if_unsent(uploaded)

    async def _send_first(self, sent: Sent, message: Admission) -> str:
        # These clients read one stream at a time, so none could decide while its message was queued.
        if waiting := await self._waiting_turn():
            raise Problem(409, "thread_busy", f"Turn {waiting} waits for a person. Decide it, or cancel it.")
        return (await self._services.turns.send(message, sent.message_id)).turn.turn_id

    async def _send_again(self, sent: Sent, message: Admission, known: TurnState) -> str:
        if sent.message_id != requests.opening_id(known):
            return known.turn_id  # a steer, which has no turn of its own to take again
        by_another_agent = sent.regenerate and sent.agent not in (None, known.opening.agent)
        if by_another_agent or not await self._is_repeat(message, known):
            return await self._late_retry(sent, message) or await self._edit(sent, message, known)
        # To regenerate is also how these clients retry, so an answer that is still being written is joined.
        if sent.regenerate and (known.end or waits_for_person(known) or known.cancel):
            key = requests.later_key(sent.message_id, known, None)
            redone = await self._services.turns.redo(
                self._caller, known.turn_id, key, profile=sent.profile, effort=sent.effort
            )
            return redone.turn.turn_id
        return known.turn_id

    async def _late_retry(self, sent: Sent, message: Admission) -> str | None:
        """The first take, if this repeats its request. That must not read as an edit back to it."""
        if sent.edit_is_implied and not (sent.from_log or sent.regenerate):
            first = await self._turn_with(sent.message_id)
            return first.turn_id if first and await self._is_repeat(message, first) else None
        return None

    async def _admission(self, sent: Sent, uploaded: list[str]) -> Admission:
        if len(sent.files) > MAX_ATTACHMENTS:
            raise Problem(422, "invalid_request", f"A message has at most {MAX_ATTACHMENTS} files.")
        return Admission(
            caller=self._caller,
            thread_id=self._thread_id,
            text=sent.text,
            agent=sent.agent or DEFAULT_AGENT,
            profile=sent.profile,
            effort=sent.effort,
            context=sent.context or {},
            attachments=tuple([file.attachment_id or await self._upload(file, uploaded) for file in sent.files]),
        )

    async def _upload(self, file: File, uploaded: list[str]) -> str:
        uploaded.append((await self._services.attachments.add(self._caller, *file.read())).attachment_id)
        return uploaded[-1]

    async def _known_turn(self, sent: Sent) -> TurnState | None:
        if sent.may_edit:
            for turn in reversed(await self._services.turn_states.newest_branch(self._caller, self._thread_id)):
                if sent.message_id in requests.message_ids(turn):
                    return turn
        return await self._turn_with(sent.message_id)

    async def _turn_with(self, key: str) -> TurnState | None:
        turn_id = await self._turn_id_with(key)
        return (
            (await self._services.turn_states.watch(self._caller, self._thread_id, turn_id)).turn if turn_id else None
        )

    async def _waiting_turn(self) -> str | None:
        return await self._services.turn_states.turn_id_waiting_for_person(self._caller, self._thread_id)

    async def _is_repeat(self, message: Admission, known: TurnState) -> bool:
        said = known.opening
        if (message.text, message.attachments) == (said.text, tuple(file.attachment_id for file in said.attachments)):
            return True
        # The host's `on_admit` may have changed what was stored. The key remembers what was sent.
        if not said.key or await self._turn_id_with(said.key) != known.turn_id:
            return False
        was_first_take = said.key == requests.opening_id(known)
        try:
            await self._services.turns.send(message if was_first_take else _in_place_of(known, message), said.key)
        except Problem as problem:
            if problem.code != "idempotency_key_reused":
                raise
            return False
        return True

    async def _edit(self, sent: Sent, message: Admission, known: TurnState) -> str:
        if not sent.may_edit:
            raise Problem(422, "idempotency_key_reused", "This message's id was sent with other content. Use a new id.")
        key = requests.later_key(
            sent.message_id, known, [message.text, message.attachments, message.agent, message.context]
        )
        replaced = Replaced(known.turn_id, known.opening)
        return (await self._services.turns.send(_in_place_of(known, message), key, replaced)).turn.turn_id

    async def _turn_id_with(self, key: str) -> str | None:
        return await self._services.turn_states.turn_id_with_key(self._caller, self._thread_id, key)


def _in_place_of(known: TurnState, message: Admission) -> Admission:
    return replace(message, parent_turn_id=known.opening.parent_turn_id or NO_PARENT)


WILL_NOT_DO = ("invalid_input", "approver_required")


@dataclass(frozen=True, slots=True)
class Answer:
    """`content` is a call's edited arguments, or a filled-in form."""

    approved: bool
    reason: str | None = None
    content: JsonObject | None = None
    remember: bool = False


#: What a client's words mean depends on whether it was asked for an approval or a question.
Reading = Callable[[Input], Answer]


async def decide(
    services: Services, caller: Caller, thread_id: str, readings: Mapping[str, Reading], *, ask_again: bool = False
) -> str | None:
    """The id of the turn that was answered. With `ask_again`, an answer that will not do leaves its input pending."""
    turn_id, answers = None, {}
    for input_id, read in readings.items():
        asked = await services.inputs.get(caller, input_id)
        if (asked.asked_by, asked.thread_id) != (caller.user_id, thread_id):
            raise NotFound("input", input_id)
        turn_id, answers[input_id] = asked.turn_id, read(asked)
    for input_id, answer in answers.items():
        try:
            await services.inputs.decide(
                caller,
                input_id,
                "approve" if answer.approved else "reject",
                content=answer.content,
                reason=answer.reason,
                remember=answer.remember and answer.approved,
            )
        except Problem as problem:
            if problem.code != "input_settled" and not (ask_again and problem.code in WILL_NOT_DO):
                raise
    return turn_id
