"""Asking a tool about a call that nobody has allowed yet: its facts, its preview, its target's fingerprint."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from turnlog.core.tools.redaction import redact_text
from turnlog.core.tools.serialization import as_json
from turnlog.core.tools.spec import Function, ToolSpec
from turnlog.util.json_text import JsonObject, digest, one_line
from turnlog.util.truncation import cut_text

logger = logging.getLogger(__name__)

PROBE_TIMEOUT_S = 10
MAX_PREVIEW_BYTES = 512

#: Calls one of a tool's functions for one call, within a time limit.
Probe = Callable[[Function], Awaitable[Any]]


async def facts_of(spec: ToolSpec, names: Iterable[str], probe: Probe) -> JsonObject:
    """A fact whose resolver fails is left out, so a rule that needs it denies."""

    async def resolve(name: str) -> JsonObject:
        try:
            return {name: as_json(await probe(spec.facts[name]))}
        except Exception as error:
            logger.warning("the fact %s of tool %s failed: %s", name, spec.name, type(error).__name__)
            return {}

    return {name: fact for found in await asyncio.gather(*map(resolve, names)) for name, fact in found.items()}


async def preview_of(spec: ToolSpec, probe: Probe, secrets: Sequence[str]) -> str | None:
    if spec.preview is None:
        return None
    try:
        text = await probe(spec.preview)
        line = one_line(redact_text(text, secrets), MAX_PREVIEW_BYTES) if isinstance(text, str) else ""
    except Exception as error:
        logger.warning("the preview of tool %s failed: %s", spec.name, type(error).__name__)
        return None
    return (line if len(line.encode()) <= MAX_PREVIEW_BYTES else cut_text(line, MAX_PREVIEW_BYTES - 1) + "…") or None


async def fingerprint_of(spec: ToolSpec, probe: Probe) -> str | None:
    """Raises what the tool's function raises: without a fingerprint, nobody can tell what was approved."""
    return digest(as_json(await probe(spec.fingerprint))) if spec.fingerprint else None
