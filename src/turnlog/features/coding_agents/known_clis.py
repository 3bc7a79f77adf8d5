"""The variables and configuration files that particular CLIs need before they start.

Each of these CLIs would run the hooks, plugins or MCP servers that a workspace's files name, and ask nobody.

Without `trust_workspace`, they are started without `.claude`, `.mcp.json`, `.codex`, `.gemini`, `.opencode` and
`opencode.json`.

Codex gets a `config.toml` in the thread's `HOME` that keeps the key off the disk, and turns analytics and update checks
off. In a `HOME` or `CODEX_HOME` that the agent sets, Codex saves the key and goes on using it, so a key from
`connections` is not used there. With `mcp = true`, each turn starts a new process.

Gemini CLI's usage statistics and updates are turned off. It uses MCP servers only in a trusted folder, so with
`mcp = true` the workspace is marked as trusted, and what its files can do is limited:

- With `.gemini`, which can hold hooks and servers, it is not trusted. The turn runs without turnlog's tools, and the
  model is told why.
- `.env` is ignored.
- Every shell command asks, with or without a repository, since the settings in `.git` can make `git status` run a
  command.

These limits do not apply with `trust_workspace`, or if the agent's `env` sets `HOME`, `GEMINI_CLI_HOME` or
`GEMINI_CLI_TRUST_WORKSPACE`.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from turnlog.features.coding_agents.settings import CodingAgentSettings
from turnlog.features.workspaces.service import Workspace
from turnlog.util.json_text import JsonObject, as_object, decode, encode

KnownCli = Literal["opencode", "claude", "codex", "gemini"]

OPENCODE_ACTIONS = ("edit", "bash", "webfetch", "websearch")

# By default Codex saves the key that it signs in with, and goes on using it after the credential has changed.
# Its shell snapshots would save the key too.
CODEX_CONFIG = """\
cli_auth_credentials_store = "ephemeral"
check_for_update_on_startup = false
analytics.enabled = false
features.shell_snapshot = false
"""

GEMINI_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"
GEMINI_SETTINGS = """\
{
  "advanced": {"ignoreLocalEnv": true},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
  "privacy": {"usageStatisticsEnabled": false}
}
"""
# Only a rule with a pattern overrides Gemini's list of safe commands.
GEMINI_POLICY = """\
[[rule]]
toolName = "run_shell_command"
argsPattern = "command"
decision = "ask_user"
priority = 999
"""
GEMINI_HAS_NO_TOOLS = (
    "The tools of the `turnlog` MCP server are unavailable while the workspace has a `.gemini` folder, whose settings "
    "could run commands without permission. If you need those tools, tell the user. They return with the first "
    "message after that folder is renamed or removed."
)

HOME_FILES = {"codex": (".codex/config.toml", CODEX_CONFIG), "gemini": (".gemini/settings.json", GEMINI_SETTINGS)}


class CliSetup(NamedTuple):
    #: Variables to add to the configured ones.
    env: Mapping[str, str] = {}
    #: Text to send before each prompt.
    notice: str = ""
    #: More parameters for `session/new` and `session/load`.
    session_params: Mapping[str, JsonObject] = {}


def identify(program_or_name: str) -> KnownCli | None:
    return next((cli for cli in get_args(KnownCli) if cli in program_or_name.lower()), None)


def has_thread_home(workspace: Workspace, env: Mapping[str, str]) -> bool:
    """Whether the CLI keeps its settings and sign-in in the thread's folder, not in one that the operator chose."""
    return env["HOME"] == str(workspace.home.absolute()) and not env.keys() & {"CODEX_HOME", "GEMINI_CLI_HOME"}


def prepare(cli: KnownCli | None, workspace: Workspace, env: Mapping[str, str], agent: CodingAgentSettings) -> CliSetup:
    """Write the CLI's configuration, if its home is the thread's. Blocks, and raises OSError."""
    if cli in HOME_FILES and has_thread_home(workspace, env):
        name, text = HOME_FILES[cli]
        _write(workspace.home / name, text)
    match cli, agent.trust_workspace:
        case "opencode", True:
            return CliSetup(opencode_env(env))
        case "opencode", False:
            added = opencode_env(env) | {"OPENCODE_DISABLE_PROJECT_CONFIG": "true"}
            return CliSetup(added, _instructions_notice(workspace, "AGENTS.md"))
        case "claude", False:
            params = {"_meta": {"claudeCode": {"options": {"settingSources": ["user"]}}}}
            return CliSetup({}, _instructions_notice(workspace, "CLAUDE.md"), params)
        case "codex", False:
            return CliSetup(_codex_env(workspace, env), _instructions_notice(workspace, "AGENTS.md"))
        case "gemini", True:
            return CliSetup({GEMINI_TRUST: "true"})
        case "gemini", False if agent.mcp and GEMINI_TRUST not in env and has_thread_home(workspace, env):
            return _trust_for_gemini(workspace)
    return CliSetup()


def opencode_env(env: Mapping[str, str]) -> dict[str, str]:
    """The variable that makes OpenCode request permission, since it has no such mode."""
    try:
        chosen = as_object(decode(env.get("OPENCODE_CONFIG_CONTENT", "{}"))).get("permission", {})
    except ValueError:
        chosen = {}
    # The variable overrides OpenCode's configuration, so it leaves out what the operator has decided there.
    if not isinstance(chosen, dict) or "*" in chosen or "OPENCODE_PERMISSION" in env:
        return {}
    asking = {action: "ask" for action in OPENCODE_ACTIONS if action not in chosen}
    return {"OPENCODE_PERMISSION": encode(asking).decode()}


def _codex_env(workspace: Workspace, env: Mapping[str, str]) -> dict[str, str]:
    """The variable that marks the workspace as untrusted. Codex's adapter trusts any folder that is not marked."""
    try:
        config = as_object(decode(env.get("CODEX_CONFIG") or "{}"))
    except ValueError:
        return {}  # the adapter refuses to start, and says why
    projects = as_object(config.get("projects")) | {str(workspace.files.resolve()): {"trust_level": "untrusted"}}
    return {"CODEX_CONFIG": encode(config | {"projects": projects}).decode()}


def _instructions_notice(workspace: Workspace, name: str) -> str:
    """A CLI that ignores the workspace's settings also skips its file of instructions."""
    notice = f"The project's instructions are in {name}, which was not loaded for you. Read it if you have not."
    return notice if os.path.lexists(workspace.files / name) else ""


def _trust_for_gemini(workspace: Workspace) -> CliSetup:
    """Gemini connects to MCP servers only in a trusted folder. Trust it, without letting its files run commands."""
    # Nothing makes Gemini ignore a trusted folder's settings, which can name hooks, servers and allowed commands.
    if os.path.lexists(workspace.files / ".gemini"):
        return CliSetup({GEMINI_TRUST: "false"}, GEMINI_HAS_NO_TOOLS)
    # In a trusted folder `git status` counts as safe, though `.git/config` can make it run any command.
    _write(workspace.home / ".gemini/policies/turnlog.toml", GEMINI_POLICY)
    # Gemini loads the nearest such file above the workspace, even with `ignoreLocalEnv`.
    _write(workspace.folder / ".gemini/.env", "")
    return CliSetup({GEMINI_TRUST: "true"})


def _write(path: Path, text: str) -> None:
    # A running CLI may be reading the file.
    path.parent.mkdir(parents=True, exist_ok=True)
    (draft := path.with_name(f"{path.name}.new")).write_text(text)
    draft.replace(path)
