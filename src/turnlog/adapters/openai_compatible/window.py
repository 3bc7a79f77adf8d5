"""Asks a local server for the context window with which it runs a model, and detects a prompt that Ollama has cut.

Only the configured server is asked. A model's trained maximum is never used, since servers load it with less.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from turnlog.core.models import errors
from turnlog.core.models.errors import AttemptFailed
from turnlog.core.models.messages import AssistantChatMessage, ModelRequest
from turnlog.core.runner import tokens
from turnlog.util.json_text import JsonObject, as_count, as_object, as_objects, as_text
from turnlog.util.patterns import lazy_pattern

#: Requests a path from the server's root, with a query or a JSON body. Returns its JSON, or None after any failure.
Fetch = Callable[..., Awaitable[Any]]

ASK_AGAIN_S = 60
# Ollama's smallest default. It cuts no shorter prompt unless it is told to.
_MIN_OLLAMA_WINDOW = 2048
_CHARS_PER_TOKEN = 4
# Each of these takes at least one token, in nearly any tokenizer. `\w` would end a word at an Indic vowel sign.
_WORD = lazy_pattern(r"[^\W\d_][A-Za-z\x80-\U0010ffff]{0,11}|\d{1,3}")


class ServerWindow:
    def __init__(self, model: str, fetch: Fetch, *, is_local: bool) -> None:
        self._model, self._fetch, self._is_local = model, fetch, is_local
        self._tokens: int | None = None
        self._is_wanted = self._is_ollama = self._has_replied = False
        self._due_at = 0.0
        self._asking = asyncio.Lock()

    async def current(self, *, may_ask: bool) -> int | None:
        """The last window that the server gave. It stays while the model is unloaded or the server is down."""
        self._is_wanted = may_ask and self._is_local
        if (self._is_wanted or self._is_ollama) and time.monotonic() >= self._due_at:
            async with self._asking:
                if time.monotonic() >= self._due_at:
                    await self._ask()
        return self._tokens

    async def check_reply(self, request: ModelRequest, prompt_tokens: int, *, is_from_ollama: bool) -> None:
        """Raises AttemptFailed if the reply is to a part of the request."""
        is_first, self._has_replied = not self._has_replied, True
        self._is_ollama |= is_from_ollama
        # Ollama and LM Studio load a model at its first request. The window may also have changed since the last.
        if (is_first and (self._is_wanted or self._is_ollama)) or self._was_cut(request, prompt_tokens):
            known = self._tokens
            await self._ask()
            if self._was_cut(request, prompt_tokens) or (self._tokens != known and self._may_be_cut(request)):
                raise self._cut_failure(prompt_tokens)

    def _was_cut(self, request: ModelRequest, prompt_tokens: int) -> bool:
        """Ollama drops the oldest messages, and then tokens, so its count can be anywhere below the window.

        The count includes cached tokens.
        """
        if not self._is_ollama:
            return False
        text, window = _prompt_text(request), self._tokens
        # A low estimate: padding takes few tokens, and so may a script with several bytes to a letter.
        size = len(" ".join(text.split())) // _CHARS_PER_TOKEN
        if window and (prompt_tokens >= window or size > window):
            return True
        if 2 * size <= (window or _MIN_OLLAMA_WINDOW):
            return False
        words = len(_WORD.findall(text))
        return 0 < prompt_tokens < words * 0.8 and (window is not None or words > _MIN_OLLAMA_WINDOW)

    def _may_be_cut(self, request: ModelRequest) -> bool:
        """For a request that was sized for another window. The usage does not show that a few messages were dropped."""
        if not (self._is_ollama and self._tokens and len(request.messages) > 1):
            return False
        fixed = tokens.in_text(request.instructions) + tokens.in_tools(request.tools)
        return fixed + sum(map(tokens.in_message, request.messages)) > self._tokens

    def _cut_failure(self, prompt_tokens: int) -> AttemptFailed:
        # Versions that report no window cut a long message to exactly its size.
        is_window = prompt_tokens >= _MIN_OLLAMA_WINDOW and prompt_tokens.bit_count() == 1
        window = self._tokens or (prompt_tokens if is_window else None)
        stated = f", since its context length is only {window} tokens" if window else ""
        return AttemptFailed(errors.TOO_LONG, f"Ollama cut the prompt{stated}; set OLLAMA_CONTEXT_LENGTH to raise that")

    async def _ask(self) -> None:
        started = time.monotonic()
        asked = (self._ollama(), self._llama_cpp(), self._lm_studio(), self._listed())
        self._tokens = next(filter(None, await asyncio.gather(*asked)), self._tokens)
        now = time.monotonic()
        # A server that may not be up yet is asked before each request, unless asking is slow.
        self._due_at = now + (ASK_AGAIN_S if self._tokens or self._has_replied else 10 * (now - started))

    async def _ollama(self) -> int:
        loaded = as_object(await self._fetch("/api/ps")).get("models")
        if not isinstance(loaded, list):
            return 0
        self._is_ollama = True
        names = (self._model.lower(), f"{self._model.lower()}:latest")
        for model in as_objects(loaded):
            is_ours = as_text(model.get("name") or model.get("model")).lower() in names
            if is_ours and (window := as_count(model.get("context_length"))):
                return window
        shown = as_object(await self._fetch("/api/show", body={"model": self._model}))
        found = re.search(r"^num_ctx\s+(\d{1,9})\b", as_text(shown.get("parameters")), re.MULTILINE)
        return int(found[1]) if found else 0

    async def _llama_cpp(self) -> int:
        props = as_object(await self._fetch("/props"))
        if props.get("role") == "router":
            props = as_object(await self._fetch("/props", query={"model": self._model, "autoload": "false"}))
        return as_count(as_object(props.get("default_generation_settings")).get("n_ctx"))

    async def _lm_studio(self) -> int:
        return as_count(self._entry(await self._fetch("/api/v0/models")).get("loaded_context_length"))

    async def _listed(self) -> int:
        """vLLM and SGLang list it with the model."""
        return as_count(self._entry(await self._fetch("/v1/models")).get("max_model_len"))

    def _entry(self, listing: Any) -> JsonObject:
        return next((one for one in as_objects(as_object(listing).get("data")) if one.get("id") == self._model), {})


def _prompt_text(request: ModelRequest) -> str:
    """What every chat template includes. Some leave out reasoning, and Ollama drops parts of a tool's schema."""
    texts = [request.instructions, *(f"{tool.name} {tool.description}" for tool in request.tools)]
    for message in request.messages:
        # Ollama's templates show either the text or the calls of a message.
        if isinstance(message, AssistantChatMessage) and message.calls:
            texts += [str(call.arguments) for call in message.calls]
        else:
            texts.append(message.text)
    return "\n".join(texts)
