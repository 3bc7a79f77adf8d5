"""Applies a front end's request to its thread: sends, edits or regenerates a message, and decides inputs.

The history comes from the log, not from the client. A repeated request starts nothing new, and an input that is already
resolved stays as it is.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from turnlog.core.agents import DEFAULT_AGENT, NO_PARENT, Admission
from turnlog.core.config.models import ReasoningEffort
from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import Caller
from turnlog.core.log.state import TurnState
from turnlog.core.schemas.threads import MAX_ATTACHMENTS
from turnlog.core.schemas.tools import Input
from turnlog.core.store.message_admission import ReplacedTurn
from turnlog.core.threads.turn_states import waits_for_person
from turnlog.features.frontends import message_ids
from turnlog.features.frontends.message_ids import MessageFile
from turnlog.server.services import Services
from turnlog.util.json_text import JsonObject

UNACCEPTABLE_ANSWER_CODES = ("invalid_input", "approver_required")


@dataclass(frozen=True, slots=True)
class IncomingMessage:
    """A user's message. Different content under a known id is an edit if `may_edit`, and otherwise an error."""

    message_id: str
    text: str
    files: tuple[MessageFile, ...]
    agent: str | None
    switch_agent: bool
    profile: str | None
    effort: ReasoningEffort | None
    timezone: str | None
    context: JsonObject | None
    regenerate: bool
    may_edit: bool
    #: The client received this message from the server, so it cannot be new.
    from_log: bool = False
    #: The protocol cannot mark an edit, so changed content is the only sign of one.
    edit_is_implied: bool = False

    @property
    def looks_new(self) -> bool:
        """Whether nothing in the request refers to a stored message."""
        is_marked = self.from_log or self.regenerate or (self.may_edit and not self.edit_is_implied)
        return not (is_marked or message_ids.is_generated_id(self.message_id))


class ChatService:
    def __init__(self, services: Services, caller: Caller, thread_id: str) -> None:
        self._services, self._caller, self._thread_id = services, caller, thread_id
        self._states = services.turn_states

    async def send(self, incoming: IncomingMessage) -> str | None:
        """Return the id of the turn that answers the message, or None if the client's copy of the thread is stale."""
        known = await self._known_turn(incoming)
        if known is None and (incoming.from_log or message_ids.is_generated_id(incoming.message_id)):
            return None  # it was replaced by an edit, or deleted
        if known and known.status == "queued" and await self._waiting_turn():
            return None
        uploaded: list[str] = []
        try:
            message = await self._admission(incoming, uploaded)
            return await (self._send_known(incoming, message, known) if known else self._send_new(incoming, message))
        finally:
            # If the message was refused, the client never learns the ids with which to delete its files.
            await self._services.attachments.drop_if_unsent(uploaded)

    async def _send_new(self, incoming: IncomingMessage, message: Admission) -> str:
        # These clients read one stream at a time, so they could not decide the input while a message was queued.
        if waiting := await self._waiting_turn():
            raise Problem(409, "thread_busy", f"Turn {waiting} waits for a person. Decide it, or cancel it.")
        return (await self._services.turns.send(message, incoming.message_id)).turn.turn_id

    async def _send_known(self, incoming: IncomingMessage, message: Admission, known: TurnState) -> str:
        if incoming.message_id != message_ids.opening_id(known):
            return known.turn_id  # a steer has no turn of its own to redo
        if (incoming.regenerate and _is_for_another_agent(incoming, known)) or not await self._is_repeat(
            message, known
        ):
            return await self._retried_first_version(incoming, message) or await self._edit(incoming, message, known)
        # These clients also retry by regenerating, so an answer that is still in progress is joined.
        if incoming.regenerate and (known.end or waits_for_person(known) or known.cancel):
            key = message_ids.version_key(incoming.message_id, known, None)
            redone = await self._services.turns.redo(
                self._caller,
                known.turn_id,
                key,
                profile=incoming.profile,
                effort=incoming.effort,
                timezone=incoming.timezone,
            )
            return redone.turn.turn_id
        return known.turn_id

    async def _retried_first_version(self, incoming: IncomingMessage, message: Admission) -> str | None:
        """The turn of the message's first version, if this is a late retry of it and not an edit back to that text."""
        if incoming.edit_is_implied and not (incoming.from_log or incoming.regenerate):
            first = await self._turn_with_key(incoming.message_id)
            return first.turn_id if first and await self._is_repeat(message, first) else None
        return None

    async def _admission(self, incoming: IncomingMessage, uploaded: list[str]) -> Admission:
        if len(incoming.files) > MAX_ATTACHMENTS:
            raise Problem(422, "invalid_request", f"A message has at most {MAX_ATTACHMENTS} files.")
        return Admission(
            caller=self._caller,
            thread_id=self._thread_id,
            text=incoming.text,
            agent=incoming.agent or DEFAULT_AGENT,
            agent_choice="switch" if incoming.switch_agent else "named" if incoming.agent else "default",
            profile=incoming.profile,
            effort=incoming.effort,
            timezone=incoming.timezone,
            context=incoming.context or {},
            attachments=tuple([file.attachment_id or await self._upload(file, uploaded) for file in incoming.files]),
        )

    async def _upload(self, file: MessageFile, uploaded: list[str]) -> str:
        uploaded.append((await self._services.attachments.add(self._caller, *file.read())).attachment_id)
        return uploaded[-1]

    async def _known_turn(self, incoming: IncomingMessage) -> TurnState | None:
        first_version = await self._turn_with_key(incoming.message_id)
        # A new message, which is the usual case, must not cost a read of the whole branch.
        if incoming.may_edit and (first_version or not incoming.looks_new):
            for turn in reversed(await self._states.newest_branch(self._caller, self._thread_id)):
                if incoming.message_id in message_ids.message_ids(turn):
                    return turn
        return first_version

    async def _turn_with_key(self, key: str) -> TurnState | None:
        turn_id = await self._turn_id_with_key(key)
        return (await self._states.watch(self._caller, self._thread_id, turn_id)).turn if turn_id else None

    async def _waiting_turn(self) -> str | None:
        return await self._states.turn_id_waiting_for_person(self._caller, self._thread_id)

    async def _is_repeat(self, message: Admission, known: TurnState) -> bool:
        opening = known.opening
        files = tuple(file.attachment_id for file in opening.attachments)
        if (message.text, message.attachments) == (opening.text, files):
            return True
        # The host's `on_admit` may have changed the stored text. The idempotency key records what was sent.
        if not opening.key or await self._turn_id_with_key(opening.key) != known.turn_id:
            return False
        is_first_version = opening.key == message_ids.opening_id(known)
        resent = message if is_first_version else _as_sibling_of(known, message)
        try:
            await self._services.turns.send(resent, opening.key)
        except Problem as problem:
            if problem.code != "idempotency_key_reused":
                raise
            return False
        return True

    async def _edit(self, incoming: IncomingMessage, message: Admission, known: TurnState) -> str:
        if not incoming.may_edit:
            raise Problem(422, "idempotency_key_reused", "This message's id was sent with other content. Use a new id.")
        content = [message.text, message.attachments, message.agent, message.context]
        key = message_ids.version_key(incoming.message_id, known, content)
        replaced = ReplacedTurn(known.turn_id, known.opening)
        return (await self._services.turns.send(_as_sibling_of(known, message), key, replaced)).turn.turn_id

    async def _turn_id_with_key(self, key: str) -> str | None:
        return await self._states.turn_id_with_key(self._caller, self._thread_id, key)


def _is_for_another_agent(incoming: IncomingMessage, known: TurnState) -> bool:
    if incoming.switch_agent:
        return (incoming.agent or DEFAULT_AGENT) != known.opening.agent
    return incoming.agent not in (None, known.opening.agent, known.opening.named_agent)


def _as_sibling_of(known: TurnState, message: Admission) -> Admission:
    """An edit keeps the original's outside content as such, since these protocols cannot mark any."""
    opening = known.opening
    parent_turn_id = opening.parent_turn_id or NO_PARENT
    return replace(
        message,
        parent_turn_id=parent_turn_id,
        untrusted=opening.untrusted,
        quotes=opening.quotes,
    )


@dataclass(frozen=True, slots=True)
class InputAnswer:
    """A user's answer to an input. `content` is a call's edited arguments, or a completed form."""

    approved: bool
    reason: str | None = None
    content: JsonObject | None = None
    remember: bool = False


#: How a client's response is parsed depends on whether the input is an approval or a question.
AnswerParser = Callable[[Input], InputAnswer]


async def decide(
    services: Services,
    caller: Caller,
    thread_id: str,
    parsers: Mapping[str, AnswerParser],
    *,
    keep_pending: bool = False,
) -> str | None:
    """Decide the inputs, and return their turn's id. With `keep_pending`, an unacceptable answer is ignored."""
    turn_id, answers, allowing = None, {}, {}
    for input_id, parse in parsers.items():
        pending_input = await services.inputs.get(caller, input_id)
        if (pending_input.asked_by, pending_input.thread_id) != (caller.user_id, thread_id):
            raise ResourceNotFound("input", input_id)
        turn_id, answers[input_id] = pending_input.turn_id, parse(pending_input)
        if answers[input_id].remember and answers[input_id].approved:
            allowing[pending_input.tool] = input_id
    # Allowing a tool approves its waiting calls, so their own rejections and edits must come first.
    for input_id, answer in sorted(answers.items(), key=lambda item: item[0] in allowing.values()):
        try:
            await services.inputs.decide(
                caller,
                input_id,
                "approve" if answer.approved else "reject",
                content=answer.content,
                reason=answer.reason,
                remember=input_id in allowing.values(),
            )
        except Problem as problem:
            if problem.code != "input_settled" and not (keep_pending and problem.code in UNACCEPTABLE_ANSWER_CODES):
                raise
    return turn_id
