"""Selects the session mode in which a coding CLI requests permission.

By default, most CLIs approve their own actions.

The mode is set before each prompt, and the turn fails with `cli_refused` if that is not possible. Claude Code and
Gemini CLI get `default`. Codex gets `read-only`, which still runs read-only commands. Another CLI gets one of the two
if it offers it. For OpenCode, `OPENCODE_PERMISSION` asks for `edit`, `bash`, `webfetch` and `websearch`. The agent's
`mode` overrides this, as do OpenCode permissions in its `env`.
"""

import re
from dataclasses import dataclass

from turnlog.features.coding_agents.json_rpc import PeerClosed
from turnlog.util.json_text import JsonObject, as_object, as_objects, as_text, one_line

#: The mode that asks in Claude Code and Gemini CLI, and the one that does in Codex.
ASKING_MODES = ("default", "read-only")
#: The CLIs whose other modes are known not to ask.
NEEDS_ASKING_MODE = re.compile("claude|codex|gemini", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SessionMode:
    """The mode that a session must be in."""

    mode_id: str
    #: The config option that sets it. None means `session/set_mode`.
    config_id: str | None


def choose(session_response: JsonObject, configured: str | None, cli_name: str) -> SessionMode | None:
    """Choose among the modes that the CLI offers. None leaves its mode unchanged. Raises PeerClosed."""
    available = as_objects(as_object(session_response.get("modes")).get("availableModes"))
    offered = [as_text(mode.get("id")) for mode in available]
    config_id = None
    if not offered and (option := _mode_option(session_response)):
        config_id, entries = as_text(option.get("id")), as_objects(option.get("options"))
        # An entry is a value, or a group of values.
        values = (one for entry in entries for one in as_objects(entry.get("options")) or [entry])
        offered = [as_text(one.get("value")) for one in values]
    if wanted := next((mode for mode in ([configured] if configured else ASKING_MODES) if mode in offered), None):
        return SessionMode(wanted, config_id)
    if configured or (offered and NEEDS_ASKING_MODE.search(cli_name)):
        missing = f"mode {configured!r}" if configured else "mode that asks for permission"
        listed = one_line(", ".join(offered), 200) or "none"
        message = f"It has no {missing}. The agent's `mode` can name one that it offers: {listed}."
        raise PeerClosed("cli_refused", message)
    return None


def reported_in(update: JsonObject) -> str:
    """The current mode according to a session update or a response, or "" if it names none."""
    return as_text(update.get("currentModeId") or _mode_option(update).get("currentValue"))


def _mode_option(message: JsonObject) -> JsonObject:
    return next((option for option in as_objects(message.get("configOptions")) if option.get("category") == "mode"), {})
