"""`turnlog chat`. The chat stays open after a turn fails or is stopped, and the thread can be continued later."""

import asyncio
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from turnlog.cli.conversation.follow import ThreadChoice, catch_ctrl_c, follow
from turnlog.cli.conversation.message_input import echo_off, piped_messages, typed_messages
from turnlog.cli.conversation.pending_report import LeftWaiting, leave_waiting, show_all_pending
from turnlog.cli.conversation.screen import Screen
from turnlog.cli.conversation.transcript import PROMPT, Transcript
from turnlog.cli.conversation.uploads import upload
from turnlog.cli.output import HOW_TO_NAME_A_MODEL, CommandFailed, Exit
from turnlog.client import ApiError, Client, ClientError, Decide, Event, Thread
from turnlog.client.client import SendOptions
from turnlog.client.streams import TURN_ENDS
from turnlog.core.agents import DEFAULT_AGENT
from turnlog.core.config.loader import suggest

RECENT_EVENTS = 60
EXIT_COMMANDS = frozenset({"/exit", "/quit"})
ATTACH_COMMAND = re.compile(r"/attach(?:\s+(?P<path>.+?))?(?:\s+--encoding[\s=]+(?P<encoding>\S+))?")


async def chat(client: Client, choice: ThreadChoice, options: SendOptions) -> Exit:
    return await _ChatSession(client, await choice.resolve(client), options).run()


class _ChatSession:
    def __init__(self, client: Client, thread_id: str | None, options: SendOptions) -> None:
        self._client, self._thread_id, self._options = client, thread_id, options
        self._screen = Screen(sys.stdout)
        self._transcript = Transcript(client, self._screen)
        self._is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
        #: The attachment id of each file for the next message. Attaching a file again replaces it.
        self._attached: dict[Path, str] = {}

    async def run(self) -> Exit:
        thread = await self._existing_thread()
        await self._show_banner(thread)
        try:
            await self._read_and_send(thread)
        except LeftWaiting as left:
            await show_all_pending(self._client, self._screen, left.turn_id)
            return Exit.TURN_WAITING
        if self._thread_id:
            self._screen.line(f"To go on later, add --thread {self._thread_id}", "dim")
        return Exit.OK

    async def _read_and_send(self, thread: Thread | None) -> None:
        if thread:
            await self._show_history(thread)
        async for text in typed_messages() if self._is_interactive else piped_messages():
            if text.strip() in EXIT_COMMANDS:
                break
            if not text.strip():
                continue
            self._screen.line("" if self._is_interactive else f"{PROMPT}{text}\n", "bold")
            try:
                command = ATTACH_COMMAND.fullmatch(text.strip())
                await (self._attach(command["path"], command["encoding"]) if command else self._send(text))
            except ClientError as error:
                if not self._is_interactive:
                    raise  # nobody can resend a piped line, and later lines may depend on it
                self._screen.discard_draft()
                self._screen.line(f"{error.message}\n", "red")

    async def _show_banner(self, thread: Thread | None) -> None:
        model = await self._model_of(self._options.get("profile") or (thread.profile if thread else None), thread)
        # An existing thread may have a call to decide, which needs no model.
        if not (model or thread):
            hint = 'With --app, also pass that file: Turnlog("turnlog.toml", ...)'
            raise CommandFailed(f"The server has no model to chat with.\n{HOW_TO_NAME_A_MODEL}\n{hint}")
        keys = " /attach FILE adds a file, Ctrl-C stops a turn, and Ctrl-D leaves." if self._is_interactive else ""
        self._screen.line(f"Chatting with {model or 'no model'}.{keys}\n", "dim")

    async def _model_of(self, profile: str | None, thread: Thread | None) -> str:
        server, agent = await self._client.server_info(), self._options.get("agent") or DEFAULT_AGENT
        if any(listed.cli and listed.name == agent for listed in server.agents):
            return f"the coding CLI of the agent {agent}"
        if own_model := next((listed.model for listed in server.agents if listed.name == agent), None):
            return own_model
        profiles = (await self._client.profiles.list()).profiles if profile or thread else []
        if profile is None:
            # The server names the default profile's model, which a thread that began without a profile does not use.
            return "this thread's model" if any(listed.default for listed in profiles) else server.model
        models = {listed.name: listed.model for listed in profiles}
        if profile not in models:
            raise CommandFailed(f"There is no profile {profile!r}. {suggest(profile, models)}")
        return f"{models[profile]} ({profile})"

    async def _existing_thread(self) -> Thread | None:
        try:
            return await self._client.thread(self._thread_id) if self._thread_id else None
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def _show_history(self, thread: Thread) -> None:
        page = await self._client.events(thread.thread_id, limit=RECENT_EVENTS)
        if page.has_more:
            self._screen.line(f"For what came earlier: turnlog threads show {thread.thread_id}\n", "dim")
        for event in page.events:
            await self._transcript.show(event)
        for turn_id in _unfinished_turns(thread, page.events):
            with self._turn_display() as stop:
                await follow(self._client, turn_id, stop, self._transcript.show, self._decider(stop), after=page.tip)

    async def _attach(self, typed_path: str | None, encoding: str | None) -> None:
        if not typed_path:
            raise ClientError("invalid_input", "Name a file: /attach FILE [--encoding NAME]")
        # A terminal quotes or escapes the path of a file that is dropped on it.
        with suppress(ValueError):
            (typed_path,) = shlex.split(typed_path)
        path = Path(typed_path)
        self._attached[path] = (await upload(self._client, self._screen, path, encoding)).attachment_id

    async def _send(self, text: str) -> None:
        options: SendOptions = {**self._options, "attachments": list(self._attached.values()) or None}
        # Also if the message is refused, since a file may be the cause.
        self._attached.clear()
        with self._turn_display() as stop:
            turn = await self._client.send(text, thread_id=self._thread_id, **options)
            self._thread_id = turn.thread_id
            await follow(self._client, turn.turn_id, stop, self._transcript.show, self._decider(stop))

    def _decider(self, stop: asyncio.Event) -> Decide:
        if not self._is_interactive:
            return leave_waiting  # a piped line was written before the question, so it cannot be its answer
        from turnlog.cli.conversation.input_prompt import InputPrompt

        return InputPrompt(self._client, self._screen, stop).decide

    @contextmanager
    def _turn_display(self) -> Iterator[asyncio.Event]:
        """Set up the terminal for a turn. Yields the event that Ctrl-C sets."""
        with catch_ctrl_c() as stop, echo_off() if self._is_interactive else nullcontext(), self._screen.live():
            yield stop


def _unfinished_turns(thread: Thread, recent: list[Event]) -> list[str]:
    """Return the running turn, and then those queued behind it."""
    ended = {event.turn_id for event in recent if event.type in TURN_ENDS}
    queue: dict[str | None, None] = {}
    for event in recent:
        if event.type == "turn_requeued":
            queue.pop(event.turn_id, None)
        queue[event.turn_id] = None
    return [turn_id for turn_id in dict.fromkeys([thread.active_turn_id, *queue]) if turn_id and turn_id not in ended]
