"""Gets a turn's words to a live process that has the right conversation, or fails the turn with a way on."""

import asyncio
import logging
from typing import NamedTuple

from turnlog.core.errors import TurnFailure
from turnlog.core.log.cli_events import CliPrompted, Memory, Why
from turnlog.core.log.state import TurnState
from turnlog.core.store import history
from turnlog.core.store.turn_writer import Interrupted
from turnlog.core.tools.call_context import CallContext
from turnlog.core.tools.redaction import redact_text
from turnlog.features.coding_agents import prompts
from turnlog.features.coding_agents.event_mapper import Projector
from turnlog.features.coding_agents.json_rpc import AUTH_REQUIRED, Gone, Refusal
from turnlog.features.coding_agents.launch import Program
from turnlog.features.coding_agents.process_pool import Pool
from turnlog.features.coding_agents.session import Session
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject, one_line

logger = logging.getLogger(__name__)

NOT_SENT = "Your message was not sent to it."
QUOTED_CHARS = 400


class Ready(NamedTuple):
    session: Session
    why: Why
    memory: Memory


async def deliver(pool: Pool, call_context: CallContext, instructions: str) -> None:
    """Sends nothing if the turn is cancelled or the server begins to stop meanwhile. Raises TurnFailure."""
    writer, turn = call_context.writer, call_context.writer.state
    try:
        ready = await writer.until_cancelled(_ready(pool, call_context, instructions), writer.remaining_s)
    except Interrupted:
        if writer.cancelled:
            return
        message = "The turn's time (limits.turn_s) ran out before the agent had a process (cli.processes)."
        raise TurnFailure("deadline_exceeded", f"{message} {NOT_SENT}") from None
    session, thread_key, steers_seen = ready.session, writer.thread_key, len(turn.steers)
    unsent = turn.steers[turn.prompts[-1].steers_seen :] if turn.prompts else [turn.opening, *turn.steers]
    blocks = await writer.store.read_in_thread(prompts.said_in, turn, unsent, session.takes_images)
    if ready.memory in ("handed_over", "none"):
        earlier = await writer.store.read_in_thread(prompts.handover, thread_key, turn)
        blocks = [*([prompts.text_block(instructions)] if instructions else ()), *earlier, *blocks]
    claim = CliPrompted(
        prompt_id=new_id("msg"),
        process=ready.why,
        history=ready.memory,
        version=session.version,
        session_id=session.session_id,
        fingerprint=session.program.fingerprint,
        steers_seen=steers_seen,
        erasures=session.erasures,
    )
    # A steer that came meanwhile gets a prompt of its own, after this one.
    while not turn.open_prompt:
        if writer.cancelled or writer.lease.draining:
            return
        await writer.commit(claim)
    logger.info("turn %s has a CLI process that is %s, with its history %s", turn.turn_id, ready.why, ready.memory)
    session.turn_id = turn.turn_id
    session.prompt(claim.prompt_id, blocks, Projector(_secrets(call_context), claim.steers_seen))


def failure_of(error: Gone | Refusal, session: Session, call_context: CallContext, then: str) -> TurnFailure:
    def quoted(text: str, part: slice = slice(QUOTED_CHARS)) -> str:
        # Masked before it is cut, since half of a secret would not be found.
        return one_line(redact_text(text, _secrets(call_context))[part], QUOTED_CHARS)

    agent, words = call_context.writer.state.opening.agent, quoted(str(error))
    if isinstance(error, Gone):
        if last_words := quoted(error.last_words, slice(-QUOTED_CHARS, None)):
            words += f" Its last words were: {last_words.rstrip('.')}."
        return TurnFailure(error.code, f"The agent {agent!r} stopped. {words} {then}")
    if error.code != AUTH_REQUIRED:
        return TurnFailure("cli_refused", f"The agent {agent!r} answered with an error: {words}. {then}")
    advice = f"Give it a key with agents.{agent}.env_from or connections, or a HOME in which it is signed in."
    hints = "".join(f" It suggests: {quoted(hint)}" for hint in session.sign_in_hints)
    return TurnFailure("cli_sign_in_required", f"The agent {agent!r} needs a sign-in. {advice} {then}{hints}")


def _secrets(call_context: CallContext) -> tuple[str, ...]:
    return *call_context.secrets, call_context.tool_runtime.tokens.token_for(call_context.writer.state.turn_id)


async def _ready(pool: Pool, call_context: CallContext, instructions: str) -> Ready:
    writer, turn, store = call_context.writer, call_context.writer.state, call_context.writer.store
    thread_key, agent = writer.thread_key, turn.opening.agent or ""
    if agent not in pool.programs.agents:
        raise TurnFailure("agent_unavailable", f"The agent {agent!r} is no longer a coding CLI. {NOT_SENT}")
    erasures = await store.read(history.erasures, thread_key)
    before = (
        [turn]
        if turn.prompts
        else await store.read_in_thread(history.last_turns, thread_key, turn.opening.parent_turn_id, 1)
    )
    last = before[0] if before else None
    try:
        workspace = await pool.workspaces.open(store, thread_key)
        await asyncio.to_thread(workspace.home.mkdir, 0o700, exist_ok=True)
        program = await pool.programs.for_turn(call_context, workspace, instructions)
        session = pool.get(thread_key)
        pool.hold(thread_key, is_taken=True)
        why = _why(session, program, erasures, last)
        if session is None or why != "reused":
            session = await pool.start(thread_key, program, erasures)
    except OSError as error:
        advice = f"Install it on the machine that runs the turns, or correct agents.{agent}.command."
        raise TurnFailure(
            "cli_missing", f"The agent {agent!r} cannot be started: {error.strerror}. {advice} {NOT_SENT}"
        ) from None
    try:
        async with asyncio.timeout(pool.settings.start_s):
            memory = await _open(session, pool, call_context, why, last)
            if not pool.needs_restart(thread_key):
                await session.ensure_mode()
                return Ready(session, why, memory)
    except BaseException as error:
        pool.close(thread_key)
        if isinstance(error, TimeoutError):
            message = f"The agent {agent!r} was not ready in {pool.settings.start_s:g} seconds (cli.start_s)."
            raise TurnFailure(
                "cli_timeout", f"{message} See that its command speaks the protocol. {NOT_SENT}"
            ) from None
        if isinstance(error, (Gone, Refusal)):
            raise failure_of(error, session, call_context, NOT_SENT) from None
        raise
    pool.close(thread_key)
    return await _ready(pool, call_context, instructions)


def _why(session: Session | None, program: Program, erasures: int, last: TurnState | None) -> Why:
    if session is None:
        return "gone" if last and last.prompts else "first"
    if not session.peer.is_alive or session.run:
        return "died"
    if session.program.fingerprint != program.fingerprint:
        return "changed"
    if session.erasures != erasures:
        return "erased"
    return "reused" if last and session.turn_id == last.turn_id and _was_all_sent(last) else "moved_on"


def _was_all_sent(last: TurnState) -> bool:
    """A turn that was cancelled or failed may have had a steer still to send."""
    return bool(last.prompts) and (last.end is None or last.prompts[-1].steers_seen == len(last.steers))


async def _open(session: Session, pool: Pool, call_context: CallContext, why: Why, last: TurnState | None) -> Memory:
    turn = call_context.writer.state
    gets_tools = pool.programs.agents[turn.opening.agent or ""].mcp
    # Its MCP servers can be changed only by opening the conversation again, and the token is this turn's alone.
    if why == "reused" and (last is turn or not gets_tools):
        return "kept"
    if why != "reused":
        await session.greet()
    if gets_tools and not session.takes_http_mcp:
        raise Gone("cli_refused", "It cannot reach an MCP server over HTTP, which `mcp = true` needs.")
    earlier_id = session.session_id if why == "reused" else _loadable(session, turn, last)
    if await session.open(earlier_id, [_our_tools(call_context)] if gets_tools else []):
        session.nano_usd = last.prompt_ends[-1].session_nano_usd if last and last.prompt_ends else 0
        return "loaded"
    session.nano_usd = 0
    return "handed_over" if last else "none"


def _loadable(session: Session, turn: TurnState, last: TurnState | None) -> str | None:
    """The CLI's own conversation, if that ends just where this turn begins."""
    # A sibling, or an interrupt that passed it, may have added to that conversation.
    may_be_overtaken = last is not turn and (turn.opening.sibling_index or turn.requeued)
    if not (last and last.taken and _was_all_sent(last)) or may_be_overtaken:
        return None
    prompt = last.prompts[-1]
    is_whole = last.taken.prompt_id == prompt.prompt_id and prompt.erasures == session.erasures
    return prompt.session_id if is_whole and prompt.fingerprint == session.program.fingerprint else None


def _our_tools(call_context: CallContext) -> JsonObject:
    token, callbacks = (
        call_context.tool_runtime.tokens.token_for(call_context.writer.state.turn_id),
        call_context.tool_runtime.callbacks,
    )
    headers = [{"name": "Authorization", "value": f"Bearer {token}"}]
    return {
        "type": "http",
        "name": "turnlog",
        "url": f"{callbacks.public_url or callbacks.local_url}/mcp",
        "headers": headers,
    }
