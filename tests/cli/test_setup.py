import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version

from turnlog.testing import call, script


def test_version(empty):
    assert empty.run("--version").stdout == f"turnlog {version('turnlog')}\n"


def test_help_imports_no_server_library():
    command = [sys.executable, "-X", "importtime", "-m", "turnlog", "--help"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "typer" in imported
    assert not {"sqlalchemy", "fastapi", "uvicorn", "pydantic_ai", "mcp"} & imported


def test_init_writes_a_project_that_works_and_overwrites_nothing(empty):
    empty.run("init")
    done = empty.run("run", "--demo", script(call("days_until", day="2999-01-01"), {"echo": True}))
    assert int(done.stdout) > 300_000

    empty.write("tools.py", "mine")
    assert "Kept tools.py" in empty.run("init").stdout
    assert (empty.path / "tools.py").read_text() == "mine"


def test_check_starts_and_contacts_nothing(project, model):
    asked = len(model.requests)
    project.write("tools.py", "print('loading')\n" + (project.path / "tools.py").read_text())
    done = project.run("check", "--json")
    assert done.returncode == 0
    assert json.loads(done.stdout) == {"mcp_servers": [], "skills": [], "problems": [], "warnings": []}
    assert len(model.requests) == asked
    assert not (project.path / ".turnlog").exists()


def test_check_reports_every_problem(empty):
    empty.write("turnlog.toml", '[tools]\npython = ["gone.py", "broken.py"]\n')
    empty.write("broken.py", "def (")
    done = empty.run("check")
    assert done.returncode == 1
    for expected in ("gone.py", "broken.py", "2 problems"):
        assert expected in done.stdout


def test_check_warns_of_a_rule_for_no_tool_and_passes(project):
    project.write("turnlog.toml", (project.path / "turnlog.toml").read_text().replace('"mail"', '"mial"', 1))
    done = project.run("check")
    assert done.returncode == 0
    assert "warning: turnlog.toml: policy[1]: no tool matches 'mial'" in done.stdout


def test_a_bad_configuration_gets_its_file_key_and_cause(empty):
    empty.write("turnlog.toml", '[model]\nnmae = "x"\n[limits]\nturn_s = "long"\n')
    done = empty.run("serve")
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "error: turnlog.toml: model.nmae: unknown key. Did you mean 'name'?",
        "error: turnlog.toml: limits.turn_s: must be a number",
    ]
    assert "other.toml: cannot be read" in empty.run("threads", "list", "--config", "other.toml").stderr


def test_a_misnamed_app_gets_a_suggestion(empty, model):
    empty.write("mine.py", f"from turnlog import Turnlog\nagents = Turnlog(model={model.settings!r})\n")
    assert "Did you mean 'agents'?" in empty.run("check", "--app", "mine.py:agent").stdout


def test_an_app_with_no_model_is_told_how_to_read_the_configuration(project):
    advice = 'Turnlog("turnlog.toml", ...)'
    project.write("mine.py", "from turnlog import Turnlog\nagents = Turnlog()\n")
    assert advice in project.run("chat", "--app", "mine:agents").stderr

    project.write("mine.py", 'from turnlog import Turnlog\nagents = Turnlog("turnlog.toml")\n')
    assert project.run("check", "--app", "mine:agents").returncode == 0

    project.write("turnlog.toml", "")
    problems = project.run("check", "--app", "mine:agents").stdout
    assert "no model is named" in problems
    assert advice not in problems


def test_chat_with_tools_and_no_model_says_how_to_name_one(empty):
    empty.run("init")
    done = empty.run("chat")
    assert (done.returncode, done.stdout) == (1, "")
    assert "ANTHROPIC_API_KEY" in done.stderr
    assert 'Turnlog("turnlog.toml", ...)' in done.stderr


def test_a_management_command_says_when_it_creates_the_data_folder(empty):
    assert f"no data folder at {empty.path / 'mistyped'}" in empty.run("threads", "--data", "mistyped").stderr
    assert "no data folder" not in empty.run("threads", "--data", "mistyped").stderr


def test_doctor_checks_the_store_and_the_model(project, model):
    def verdicts(done):
        found = (tuple(line.split()[:2]) for line in done.stdout.splitlines() if line[:4] != "warn")
        return done.returncode, list(dict.fromkeys(found))

    assert verdicts(project.run("doctor")) == (0, [("ok", "config"), ("ok", "store"), ("ok", "model")])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = (project.path / "turnlog.toml").read_text()
        project.write("turnlog.toml", config.replace(model.base_url, f"http://127.0.0.1:{closed.getsockname()[1]}"))
        assert verdicts(project.run("doctor")) == (1, [("ok", "config"), ("ok", "store"), ("FAIL", "model")])


def test_migrate_inspect_and_verify(project, model):
    assert project.run("migrate").returncode == 0
    turn_id = json.loads(project.run("run", "--json", "hi").stdout)["turn_id"]
    [reply] = json.loads(project.run("inspect", turn_id).stdout)
    assert reply["request"] == model.requests[-1]

    assert project.run("verify").returncode == 0
    with closing(sqlite3.connect(project.path / ".turnlog/turnlog.db")) as database, database:
        database.execute("DELETE FROM turnlog_events WHERE seq = 2")
    assert project.run("verify").returncode == 1
