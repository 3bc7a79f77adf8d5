"""The content hooks, `on_content` and `on_answer`: the type that they receive, and the only code that calls them.

A hook runs before its text is stored, and only its outcome is stored. So nothing that is read from the log needs a
check. A hook that raises, hangs or returns another type counts as a refusal.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from turnlog.core.errors import Refused
from turnlog.core.files.versions import TEXT, PreparedFile
from turnlog.core.identity.caller import Caller
from turnlog.core.log.turn_config import TurnConfig
from turnlog.core.store.turn_writer import Interrupted, race
from turnlog.util import json_strings
from turnlog.util.callbacks import call_host
from turnlog.util.errors import traceback_without_messages
from turnlog.util.file_inspection import file_name
from turnlog.util.json_text import clean_text, encode, one_line, parse

logger = logging.getLogger(__name__)

ContentKind = Literal[
    "result",
    "error",
    "progress",
    "preview",
    "question",
    "fact",
    "file_name",
    "attachment",
    "binary",
    "reply",
    "json_reply",
    "reasoning",
    "summary",
]

MAX_DETAIL_CHARS = 1000
MAX_CODE_CHARS = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    """A text, as an `on_content` or `on_answer` hook sees it before it is stored.

    The hook returns None to accept it, returns the text to store in its place, or raises `Refused`.

    If the hook returns valid JSON for a result, the result keeps its structure, and otherwise it becomes that text.
    Escapes would hide values from a pattern, so JSON strings come with their escapes decoded, and with a temporary
    space after each escaped newline or other control character.

    The kinds of `on_content`, and what a refusal does:

    - `result`: the whole result of any tool, job or reconciler, with secrets masked. The call ends with
      `result_withheld`, and its files are dropped. A write or send is still done, and is not repeated.
    - `error`: the message of an error that a tool reported. The call keeps its error code, and loses the message.
    - `progress`, `preview`: a call's progress text, or its preview for approval. It is not shown.
    - `question`: the text of a tool's or an MCP server's question. The call ends with `denied`.
    - `fact`: a fact that a rule read, as JSON. The rule gets the real value. A refused or changed one is not recorded.
    - `file_name`, `attachment`: the name or the text of an upload or a tool's file. An upload fails with the refusal. A
      tool's file is left out, with a note.
    - `binary`: the media type of a file that is not plain text, before its original is kept. A returned text is
      ignored. A refused document is replaced by its text, and a picture or a scan is refused as an `attachment` is.

    The kinds of `on_answer`:

    - `reply`: a reply, also one that precedes a call, is stopped or cut off, or comes from a step or a coding CLI. The
      turn fails with the refusal's code and message. None of the reply's calls runs, and its cost is charged.
    - `json_reply`: the same, for an answer that must match a schema. It is validated after the hook.
    - `reasoning`: the model's reasoning. It is left out, and the reply is kept.
    - `summary`: a summary of a long thread. The server shortens the conversation itself.

    An imported thread's results, files and replies pass through the hooks too, and a refusal of any part fails the
    import. Several calls of a hook may run at once. A cancel waits for a running hook.
    """

    #: The whole text. A result that is not a string is given as JSON.
    text: str
    #: What the text is.
    kind: ContentKind
    #: The tool that it came from. None for an upload, and for what a model wrote.
    tool: str | None
    #: The user for whom it is handled.
    caller: Caller
    #: Its thread. None for an upload, which is in no thread yet.
    thread_id: str | None


ContentHook = Callable[[Content], str | Awaitable[str | None] | None]


@dataclass(frozen=True, slots=True)
class ContentCheck:
    """One hook, bound to a source of content. Its methods return what may be stored, or raise `Refused`."""

    name: str
    hook: ContentHook
    timeout_s: float
    caller: Caller
    thread_id: str | None
    tool: str | None

    async def text(self, kind: ContentKind, text: str) -> str:
        if not text or text.isspace():
            return text
        has_escapes = "\\" in text
        shown = await asyncio.to_thread(json_strings.searchable, text) if has_escapes else text
        if (checked := await self._call(kind, shown)) == shown:
            return text
        return checked if shown == text else await asyncio.to_thread(json_strings.restored, checked)

    async def text_or_nothing(self, kind: ContentKind, text: str) -> str:
        """Like `text`, for a text that can be left out if it is refused."""
        try:
            return await self.text(kind, text)
        except Refused:
            return ""

    async def value(self, kind: ContentKind, value: Any) -> Any:
        """Check a JSON value. If the hook leaves something that is not JSON, the value becomes that text."""
        if value is None:
            return None
        if isinstance(value, str):
            return await self.text(kind, value)
        text = await asyncio.to_thread(lambda: encode(value).decode())
        if (checked := await self.text(kind, text)) is text:
            return value
        try:
            return await asyncio.to_thread(parse, checked)
        except ValueError:
            return checked

    async def accepts(self, kind: ContentKind, text: str) -> bool:
        """Whether the hook leaves the text as it is."""
        try:
            return await self.text(kind, text) is text
        except Refused:
            return False

    async def name_of_file(self, name: str) -> str:
        return file_name(await self.text("file_name", name))

    async def file(self, file: PreparedFile) -> PreparedFile:
        """The file, or only its text if the hook changes that text or refuses the original, which may hold more."""
        media_type, text = file.original.media_type, await asyncio.to_thread(lambda: file.text)
        if text is None:
            await self._call("binary", media_type)
            return file
        checked = await self.text("attachment", text)
        if checked is text and (media_type == TEXT or not await self._refuses("binary", media_type)):
            return file
        return await asyncio.to_thread(file.replaced_by, checked)

    async def _refuses(self, kind: ContentKind, text: str) -> bool:
        try:
            await self._call(kind, text)
        except Refused:
            return True
        return False

    async def _call(self, kind: ContentKind, text: str) -> str:
        content = Content(text=text, kind=kind, tool=self.tool, caller=self.caller, thread_id=self.thread_id)
        try:
            returned = await race(call_host(self.hook, content), self.timeout_s)
        except Refused as refusal:
            detail, code = one_line(str(refusal.detail), MAX_DETAIL_CHARS), one_line(str(refusal.code), MAX_CODE_CHARS)
            raise Refused(detail, code=code, status=refusal.status) from None
        except Interrupted:
            raise self._failure(f"took more than {self.timeout_s:g} seconds (limits.hook_s)") from None
        except Exception as error:
            raise self._failure(f"raised {type(error).__name__}", traceback_without_messages(error)) from None
        if not isinstance(returned, str | None):
            raise self._failure(f"must return text or None, not {type(returned).__name__}")
        return text if returned is None else clean_text(returned)

    def _failure(self, what: str, trace: str = "") -> Refused:
        logger.error("%s", f"the {self.name} hook {what}\n{trace}".rstrip())
        return Refused(f"It could not be checked: the {self.name} hook {what}.", code="hook_failed", status=500)


@dataclass(frozen=True, slots=True)
class Hooks:
    """A server's content hooks. Each method returns None if its hook is not set."""

    on_content: ContentHook | None
    on_answer: ContentHook | None
    timeout_s: float

    @property
    def names(self) -> tuple[str, ...]:
        """The hooks that are set."""
        return tuple(name for name in ("on_content", "on_answer") if getattr(self, name))

    def missing_for(self, turn: TurnConfig) -> Refused | None:
        """The refusal of a turn that was admitted under a hook that this process lacks."""
        if missing := [name for name in turn.hooks if not getattr(self, name)]:
            cause = f"The turn was admitted under {' and '.join(missing)}, which this process lacks."
            return Refused(f"{cause} Start every server and worker with the same --app.", code="hook_missing")
        return None

    def for_late_result(self, turn: TurnConfig, thread_id: str, tool: str) -> ContentCheck | None:
        """Like `for_content`, outside the turn's loop. If the turn's hook is missing, the check refuses everything."""
        if self.on_content or "on_content" not in turn.hooks or not (refusal := self.missing_for(turn)):
            return self.for_content(turn.caller, thread_id, tool)

        async def refuse(content: Content) -> None:
            raise refusal

        return replace(self, on_content=refuse).for_content(turn.caller, thread_id, tool)

    def for_content(self, caller: Caller, thread_id: str | None, tool: str | None) -> ContentCheck | None:
        if self.on_content is None:
            return None
        return ContentCheck("on_content", self.on_content, self.timeout_s, caller, thread_id, tool)

    def for_answer(self, caller: Caller, thread_id: str) -> ContentCheck | None:
        if self.on_answer is None:
            return None
        return ContentCheck("on_answer", self.on_answer, self.timeout_s, caller, thread_id, None)
