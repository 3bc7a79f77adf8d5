"""Reading `mcp.json`."""

import json
import re
import subprocess
import sys

import pytest

from tests.features.mcp_client.support import definition
from turnlog.app import read_config
from turnlog.features.mcp_client.config_file import read_servers

SERVERS = '{"a": {"url": "http://localhost/mcp//x,}"}, /* , */ "b": {"command": "run", "args": [1,],},}'
URL = {"url": "http://localhost/mcp"}


@pytest.fixture
def read(tmp_path):
    def read(content, settings=None, name="mcp.json", **environ):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_servers(read_config({"tools": {"mcp": str(path)}, "mcp": {"servers": settings or {}}}), environ)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "wrapper",
    ["%s", '{"mcpServers": %s}', '\r\n{ // mine\r\n"servers": %s, "inputs": [],}', '{"mcp": {"servers": %s}}'],
)
def test_all_file_layouts_give_the_same_entries(read, wrapper, encoding):
    found = read((wrapper % SERVERS).encode(encoding))
    assert [(entry.url, entry.command) for entry in found.entries] == [
        ("http://localhost/mcp//x,}", ()),
        ("", ("run", "1")),
    ]
    assert found.problems == []


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        (URL | {"type": "streamable-http"}, "http"),
        (URL | {"transport": "streamable_http"}, "http"),
        (URL | {"transport": {"type": "SSE"}}, "sse"),
        ({"serverUrl": "http://localhost/sse/?a=1"}, "sse"),
        ({"command": "run"}, "stdio"),
    ],
)
def test_transport_aliases(read, entry, transport):
    assert read({"s": entry}).entries[0].transport == transport


def test_variables_and_env_files(read, tmp_path):
    (tmp_path / ".env").write_text('# note\nexport A="one two"\nB=2 # why\nC=overridden\n')
    arguments = ["${X}", "${env:X}", "${EMPTY:-else}", "${workspaceFolder}${/}notes", "$X"]
    entry = {"command": "run", "args": arguments, "envFile": ".env", "env": {"C": 3, "D": None}}
    (found,) = read({"s": entry, "off": {"disabled": True}}, name=".vscode/mcp.json", X="x", EMPTY="").entries
    assert found.command == ("run", "x", "x", "else", f"{tmp_path}/notes", "$X")
    assert found.env == {"A": "one two", "B": "2", "C": "3"}


def test_a_variable_is_secret_by_the_same_names_wherever_it_is_used(read):
    entry = {"command": "run", "args": ["${STRIPE_KEY}", "${GITHUB_PAT}", "${API_TOKEN}", "${REGION}"]}
    (found,) = read({"s": entry}, STRIPE_KEY="one", GITHUB_PAT="two", API_TOKEN="three", REGION="north").entries
    assert found.secrets == ("one", "two", "three")


@pytest.mark.parametrize(
    ("entry", "settings", "cause"),
    [
        ("text", {}, "must be an object"),
        ({}, {}, '"command" or a "url"'),
        ({"command": "run", "args": "x"}, {}, "must be a list"),
        ({"command": "${UNSET}"}, {}, "UNSET is not set"),
        ({"command": "${input:key}"}, {}, "needs an editor"),
        ({"command": "run", "envFile": "none"}, {}, "cannot be read"),
        ({"url": "http://me:hush@localhost"}, {}, "no user or password"),
        (URL | {"type": "websocket"}, {}, "is not known"),
        (URL | {"headers": {"Key": "hush\nx"}}, {}, "HTTP does not allow"),
        (URL | {"headers": {"Authorization": "hush"}}, {"auth": "oauth"}, "Remove one"),
        (URL, {"auth": "client_credentials"}, "need client_id"),
        ({"command": "run"}, {"auth": "identity"}, 'with a "url"'),
    ],
)
def test_an_invalid_entry_does_not_affect_the_others(read, entry, settings, cause):
    found = read({"bad": entry, "good": URL}, {"bad": settings})
    assert [entry.name for entry in found.entries] == ["good"]
    (problem,) = found.problems
    assert cause in problem.message
    assert "hush" not in problem.message


def test_an_invalid_file_is_reported_with_its_location(read):
    assert "line 3, column 5" in read(b'/* a\nb */ {\n"a" 1}').problems[0].message
    assert "Did you mean 'tracker'" in read({"tracker": URL}, {"traker": {}}).problems[0].message


def test_check_starts_nothing_and_doctor_contacts_each(spawn, old, tmp_path):
    servers = {"up": old.lists(definition("a")), "gone": {"command": "touch", "args": ["started"]}, "bad": {}}
    (tmp_path / "mcp.json").write_text(json.dumps(servers))
    patterns = ("mcp.up.a", "mcp.up.b", "mcp.gone.b", "mcp.upp.*", "mcp.*.b")
    rules = "".join(f'[[policy]]\ntool = "{pattern}"\naction = "deny"\n' for pattern in patterns)
    server = spawn(f'mcp = "mcp.json"\n{rules}')
    report = json.loads(server.command("check", "--json").stdout)
    assert ([each["name"] for each in report["mcp_servers"]], len(report["problems"])) == (["up", "gone"], 1)
    assert not (tmp_path / "started").exists()
    doctor = server.command("doctor")
    assert re.findall(r"(\w+) +mcp  ", doctor.stdout) == ["FAIL", "ok", "FAIL", "warn", "warn"]
    assert re.findall(r"no tool matches '(\S+)'", doctor.stdout) == ["mcp.up.b", "mcp.upp.*"]
    assert doctor.returncode == 1


def test_no_http_client_and_no_sdk_is_imported_to_build_a_server(configure):
    program = f"import sys, turnlog; turnlog.Turnlog({configure(URL)!r}, run_turns=False)"
    program += "; assert not {'mcp', 'aiohttp'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], check=True)
