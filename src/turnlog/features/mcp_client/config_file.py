"""Reads `mcp.json`, which may have comments and trailing commas.

It starts and contacts no server. An invalid entry is reported as a problem, and the other entries are still used.

A server's `type` may be `stdio`, `http` or `sse`, and `cwd`, `env`, `envFile` and `disabled` work too. A program ends
when turnlog does, and inherits only `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`.

Values may use `${VAR}`, `${env:VAR}`, `${VAR:-default}`, `${userHome}` and `${workspaceFolder}`, but not `${input:…}`
or an unset variable. `${workspaceFolder}` is the file's folder, or the one above `.vscode` or `.cursor`.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from turnlog.core.config.loader import suggest
from turnlog.core.config.settings import Config
from turnlog.core.schemas.tools import SetupProblem
from turnlog.features.mcp_client.server_entry import ServerEntry, VariableExpander, check_header, origin_of, read_entry
from turnlog.features.mcp_client.settings import McpClientConfig, McpServerSettings
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import JsonObject, as_object, clean_json
from turnlog.util.text_files import read_text

MAX_NAME_CHARS = 100

_WRAPPERS = ("mcpServers", "servers")
_NOT_SERVERS = ("$schema", "inputs")
_EDITOR_FOLDERS = (".vscode", ".cursor")
# The patterns also match strings, so that comment markers and commas inside a string are left alone.
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)|[^\S\n]", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[}}\]])")


@dataclass(frozen=True, slots=True)
class ConfiguredServers:
    entries: list[ServerEntry] = field(default_factory=list)
    problems: list[SetupProblem] = field(default_factory=list)
    #: The settings of each enabled server, even if it is unusable here, as for lack of a secret.
    settings: dict[str, McpServerSettings] = field(default_factory=dict)


def read_servers(config: Config, environ: Mapping[str, str]) -> ConfiguredServers:
    file, settings = McpClientConfig.of(config).tools.mcp, McpClientConfig.of(config).mcp.servers
    path = config.resolve(file or "")
    try:
        servers_by_name = _servers_in(parse_jsonc(read_text(path))) if file else {}
    except (ConfigError, ValueError) as error:
        message = error.problems[0][1] if isinstance(error, ConfigError) else str(error)
        return ConfiguredServers(problems=[SetupProblem(where=str(path), message=message)])
    configured = ConfiguredServers()
    for name, raw in servers_by_name.items():
        if as_object(raw).get("disabled") is True or as_object(raw).get("enabled") is False:
            continue
        configured.settings[name] = settings.get(name, McpServerSettings())
        try:
            configured.entries.append(_parse_entry(name, raw, configured.settings[name], path, environ))
        except (ConfigError, OSError, ValueError) as error:
            configured.problems.append(SetupProblem(where=f"{path}: {name[:MAX_NAME_CHARS]}", message=str(error)))
    for name in sorted(settings.keys() - servers_by_name.keys()):
        message = f"tools.mcp lists no such server. {suggest(name, servers_by_name)}"
        configured.problems.append(SetupProblem(where=config.where(f"mcp.servers.{name}"), message=message))
    return configured


def _servers_in(document: Any) -> JsonObject:
    if not isinstance(document, dict):
        raise ValueError('must be an object, such as {"mcpServers": {}}')
    # VS Code's settings.json has the whole file under "mcp".
    if isinstance(inner := document.get("mcp"), dict) and "servers" in inner:
        document = inner
    wrapped = [document[key] for key in _WRAPPERS if key in document]
    if not all(isinstance(servers, dict) for servers in wrapped):
        raise ValueError("its servers must be an object, with each one's name as the key")
    if wrapped:
        return {name: raw for servers in wrapped for name, raw in servers.items()}
    return {name: raw for name, raw in document.items() if name not in _NOT_SERVERS}


def _parse_entry(
    name: str, raw: Any, settings: McpServerSettings, path: Path, environ: Mapping[str, str]
) -> ServerEntry:
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME_CHARS):
        raise ValueError(f"a server's name is 1 to {MAX_NAME_CHARS} printable characters")
    if not isinstance(raw, dict):
        raise ValueError('must be an object with a "command" or a "url"')
    if settings.page_origin and not origin_of(settings.page_origin):
        raise ValueError("its page_origin must be an address such as https://example.com")
    workspace = path.parent.parent if path.parent.name in _EDITOR_FOLDERS else path.parent
    return _with_auth(read_entry(name, raw, settings, VariableExpander(environ, workspace)), environ)


def _with_auth(entry: ServerEntry, environ: Mapping[str, str]) -> ServerEntry:
    settings = entry.settings
    if settings.auth is None:
        if settings.client_id or settings.client_secret_env or settings.issuer:
            raise ValueError("its settings name an OAuth client or issuer, and need `auth` to say what for")
        return entry
    _check_auth(entry)
    secret = environ.get(settings.client_secret_env or "")
    if settings.client_secret_env and not secret:
        raise ValueError(f"the variable {settings.client_secret_env} is not set")
    return replace(entry, auth=settings.auth, client_secret=secret, secrets=(*entry.secrets, secret or ""))


def _check_auth(entry: ServerEntry) -> None:
    settings = entry.settings
    if entry.transport == "stdio":
        raise ValueError('`auth` is for a server with a "url". Give a command its credentials in "env"')
    is_service = settings.auth == "client_credentials" or (settings.auth == "identity" and settings.client_id)
    if is_service and not (settings.client_id and settings.client_secret_env):
        raise ValueError("client credentials need client_id, client_secret_env and issuer")
    if (settings.client_id or settings.issuer) and not origin_of(settings.issuer or ""):
        raise ValueError("its settings need an issuer: the address of the authorisation server that knows the client")
    if (is_service or settings.auth == "oauth") and "authorization" in map(str.lower, entry.headers):
        raise ValueError(f"has an Authorization header, which auth = {settings.auth!r} would replace. Remove one")
    check_header(settings.user_header)
    check_header(settings.org_header)


def parse_jsonc(text: str) -> Any:
    """Parse JSON with comments. Empty text is an empty object. A ValueError gives the original line and column."""
    plain = _TRAILING_COMMA.sub(_blank_out, _COMMENT.sub(_blank_out, text))
    try:
        return clean_json(json.loads(plain)) if plain.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def _blank_out(match: re.Match[str]) -> str:
    return match[1] or re.sub(r"[^\n]", " ", match[0])
