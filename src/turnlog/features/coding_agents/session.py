"""One thread's CLI: its process, the conversation that it has open, and the prompt that it is at work on."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from turnlog.features.coding_agents import files, modes
from turnlog.features.coding_agents.event_mapper import Projector
from turnlog.features.coding_agents.json_rpc import METHOD_NOT_FOUND, Gone, Peer, Refusal
from turnlog.features.coding_agents.launch import Program
from turnlog.util.json_text import JsonObject, as_object, as_objects, as_text, one_line
from turnlog.util.truncation import size_of
from turnlog.util.units import MIB

PROTOCOL_VERSION = 1
MAX_PROMPT_BYTES = 256 * MIB
CAPABILITIES = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": False}
CANCELLED = {"outcome": {"outcome": "cancelled"}}

_FILE_METHODS = {"fs/read_text_file": files.read, "fs/write_text_file": files.write}


class Permission(NamedTuple):
    request_id: Any
    tool_call: JsonObject
    options: list[JsonObject]


@dataclass(slots=True)
class Run:
    """It outlasts a wait for a person, which the turn's runner does not."""

    prompt_id: str
    answer: asyncio.Future[JsonObject]
    projector: Projector
    heard: deque[JsonObject | Permission] = field(default_factory=deque)
    heard_bytes: int = 0
    #: The requests that have yet to be answered, by our id for their call.
    asked: dict[str, Permission] = field(default_factory=dict)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    was_told_to_stop: bool = False


class Session:
    def __init__(self, program: Program, erasures: int, on_change: Callable[[], None]) -> None:
        self.program, self.erasures, self._on_change = program, erasures, on_change
        self.peer: Peer
        self.session_id = ""
        self.version: str | None = None
        self.takes_images = self.can_load = self.takes_http_mcp = False
        self.sign_in_hints: list[str] = []
        #: The last turn that its conversation has, and what that conversation has cost.
        self.turn_id: str | None = None
        self.nano_usd = 0
        self.run: Run | None = None
        self._wanted_mode: modes.Mode | None = None
        self._mode_id = ""
        self._serving: set[asyncio.Task[None]] = set()

    async def greet(self) -> None:
        said = await self.peer.request(
            "initialize",
            protocolVersion=PROTOCOL_VERSION,
            clientCapabilities=CAPABILITIES,
            clientInfo={"name": "turnlog", "version": "1"},
        )
        if said.get("protocolVersion") != PROTOCOL_VERSION:
            raise Gone("cli_broken", f"It does not speak version {PROTOCOL_VERSION} of the Agent Client Protocol.")
        info, can = as_object(said.get("agentInfo")), as_object(said.get("agentCapabilities"))
        self.version = one_line(f"{as_text(info.get('name'))} {as_text(info.get('version'))}", 100) or None
        self.can_load = can.get("loadSession") is True
        self.takes_images = as_object(can.get("promptCapabilities")).get("image") is True
        self.takes_http_mcp = as_object(can.get("mcpCapabilities")).get("http") is True
        methods = as_objects(said.get("authMethods"))[:3]
        self.sign_in_hints = [as_text(one.get("description") or one.get("name")) for one in methods]

    async def open(self, earlier_id: str | None, servers: list[JsonObject]) -> bool:
        """Whether the earlier conversation was loaded. If not, a new one is open."""
        self.turn_id = None
        where = {"cwd": str(self.program.folder), "mcpServers": servers}
        loaded = None
        if earlier_id and self.can_load:
            try:
                # What it replays meanwhile belongs to no run, and so is not recorded.
                loaded = await self.peer.request("session/load", sessionId=earlier_id, **where)
            except Refusal:
                loaded = None
        said = await self.peer.request("session/new", **where) if loaded is None else loaded
        self.session_id = as_text(said.get("sessionId") if loaded is None else earlier_id)
        if not self.session_id:
            raise Gone("cli_broken", "It opened a conversation and gave it no id.")
        await self._choose_model(said)
        self._wanted_mode, self._mode_id = modes.choose(said, self.program.mode, self.version or ""), ""
        return loaded is not None

    async def ensure_mode(self) -> None:
        """Before each prompt, since a CLI can change its own mode, and a loaded conversation brings one back."""
        if (mode := self._wanted_mode) is None or self._mode_id == mode.mode_id:
            return
        self._mode_id = mode.mode_id
        if mode.config_id is None:
            said = await self.peer.request("session/set_mode", sessionId=self.session_id, modeId=mode.mode_id)
        else:
            said = await self.peer.request(
                "session/set_config_option", sessionId=self.session_id, configId=mode.config_id, value=mode.mode_id
            )
        if (modes.reported_in(said) or self._mode_id) != mode.mode_id:
            raise Gone("cli_refused", f"It did not change to the mode {mode.mode_id!r}.")

    def prompt(self, prompt_id: str, blocks: list[JsonObject], projector: Projector) -> None:
        answer = self.peer.request("session/prompt", sessionId=self.session_id, prompt=blocks)
        run = self.run = Run(prompt_id, answer, projector)
        answer.add_done_callback(lambda _: run.has_news.set())
        answer.add_done_callback(lambda _: self._on_change())

    def stop(self, grace_s: float) -> None:
        """Asks first. From here on it is allowed nothing, and no file is served to it."""
        if (run := self.run) and not run.was_told_to_stop:
            run.was_told_to_stop = True
            self.peer.notify("session/cancel", sessionId=self.session_id)
            self.withdraw_requests()
            deaf = Gone("cli_died", "It did not stop when asked to.")
            killing = asyncio.get_running_loop().call_later(grace_s, self.peer.end, deaf)
            run.answer.add_done_callback(lambda _: killing.cancel())

    def finish(self) -> None:
        self.withdraw_requests()
        self.run = None
        self._on_change()

    def withdraw_requests(self) -> None:
        if run := self.run:
            for request in (*run.asked.values(), *(one for one in run.heard if isinstance(one, Permission))):
                self.peer.answer(request.request_id, CANCELLED)
            run.asked.clear()
            run.heard = deque(one for one in run.heard if not isinstance(one, Permission))

    def hear(self, method: str, params: JsonObject, request_id: Any) -> None:
        run = self.run if params.get("sessionId") == self.session_id else None
        if method == "session/update" and params.get("sessionId") == self.session_id:
            self._mode_id = modes.reported_in(as_object(params.get("update"))) or self._mode_id
        if method == "session/update" and run:
            self._note(run, as_object(params.get("update")), params)
        elif request_id is None:
            return
        elif method == "session/request_permission" and run and not run.was_told_to_stop:
            request = Permission(request_id, as_object(params.get("toolCall")), as_objects(params.get("options")))
            self._note(run, request, params)
        elif method == "session/request_permission":
            self.peer.answer(request_id, CANCELLED)
        elif method in _FILE_METHODS and run and not run.was_told_to_stop:
            self._serving.add(task := asyncio.create_task(self._serve_file(method, params, request_id)))
            task.add_done_callback(self._serving.discard)
        else:
            self.peer.answer(request_id, Refusal(METHOD_NOT_FOUND, "That is not served, or not between turns."))

    def _note(self, run: Run, item: JsonObject | Permission, params: JsonObject) -> None:
        run.heard.append(item)
        run.has_news.set()
        run.heard_bytes += size_of(params)
        if run.heard_bytes > MAX_PROMPT_BYTES:
            raise ValueError(f"it sent more than {MAX_PROMPT_BYTES} bytes for one prompt")

    async def _serve_file(self, method: str, params: JsonObject, request_id: Any) -> None:
        try:
            self.peer.answer(request_id, await asyncio.to_thread(_FILE_METHODS[method], self.program.folder, params))
        except Refusal as refusal:
            self.peer.answer(request_id, refusal)

    async def _choose_model(self, opened: JsonObject) -> None:
        if (model := self.program.model) is None:
            return
        options = (one for one in as_objects(opened.get("configOptions")) if one.get("category") == "model")
        if option := next(options, None):
            await self.peer.request(
                "session/set_config_option", sessionId=self.session_id, configId=option.get("id"), value=model
            )
        else:
            await self.peer.request("session/set_model", sessionId=self.session_id, modelId=model)
