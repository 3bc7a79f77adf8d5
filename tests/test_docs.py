"""The manual's examples run, its links work, and its reference matches the code."""

import os
import re
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

import pytest

from scripts import reference, sync_stub
from tests.released.surface import released
from turnlog.app import FEATURES, read_config
from turnlog.core import error_codes
from turnlog.core.log.events import EVENT_TYPES

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
SOURCE = ROOT / "src/turnlog"
#: The source, without the tables that the tests compare it with.
CODE = "".join(path.read_text() for path in SOURCE.rglob("*.py") if path != Path(error_codes.__file__))

#: Runs each example as a program would run: as `__main__`, with its own globals and its own folder.
EXAMPLE_RUNNER = """
import runpy
from pathlib import Path

import pytest


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*/example.py")), ids=lambda path: path.parent.name)
def test_example(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    runpy.run_path(str(path), run_name="__main__")
"""


def examples(language):
    return [
        pytest.param(code, id=f"{path.stem}-{number}")
        for path, text in PAGES.items()
        for number, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL), 1)
    ]


def test_the_python_examples_run(tmp_path):
    """They share one process, which keeps their threads and environment out of this one."""
    (tmp_path / "test_examples.py").write_text(EXAMPLE_RUNNER)
    for example in (found := examples("python")):
        (code,) = example.values
        (folder := tmp_path / example.id).mkdir()
        (folder / (f"test_{example.id}.py" if "def test_" in code else "example.py")).write_text(code)
    # The key lets an example build a server with no model named. None of them starts such a server.
    env = os.environ | {"ANTHROPIC_API_KEY": "unused", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "PYTEST_ADDOPTS": ""}
    # The other plugins that are installed take seconds to import.
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "asyncio"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f" {len(found)} passed" in done.stdout


@pytest.mark.parametrize("toml", examples("toml"))
def test_a_configuration_example_loads(toml):
    assert read_config(tomllib.loads(toml)).settings != FEATURES.settings_model()


@cache
def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return set(map(reference.anchor, headings))


def test_links_lead_to_files_and_headings():
    broken = []
    others = [ROOT / "CHANGELOG.md", *ROOT.glob("docs/reference/*.md"), *ROOT.glob("examples/*/README.md")]
    for path in [*PAGES, *others]:
        for link in re.findall(r"]\((?!https?:)([^)]+)", path.read_text()):
            file, _, anchor = link.partition("#")
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.relative_to(ROOT)} links to {link}")
    assert broken == []


def test_the_reference_is_current():
    pages = reference.pages()
    assert set(reference.FOLDER.iterdir()) == set(pages)
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert stale == [], "Run: python -m scripts.reference"
    assert sync_stub.STUB.read_text() == sync_stub.source(), "Run: python -m scripts.reference"


def test_every_setting_has_a_description_in_its_own_section():
    tables = reference.settings_tables()
    descriptions = {(one.heading, key): field.get("description") for one in tables for key, field in one.keys.items()}
    descriptions |= {(one.heading, ""): one.description for one in tables}
    assert {("[mcp.servers.NAME.tools.NAME]", "timeout_s"), ("[retention]", "firing_days")} <= set(descriptions)
    assert {one.heading.strip("[]").split(".")[0] for one in tables} == set(FEATURES.settings_model.model_fields)
    assert [place for place, text in descriptions.items() if not text] == []


def test_every_event_type_has_a_description():
    assert [name for name, cls in EVENT_TYPES.items() if not cls.__doc__] == []


def test_every_environment_variable_has_a_description():
    assert set(re.findall(r"\bTURNLOG_[A-Z_]+", CODE)) == {name for name in reference.VARIABLES if "TURNLOG" in name}


def test_the_python_reference_shows_exactly_the_public_names():
    shown, parent = set(), ""
    for heading, attribute in re.findall(r"^#{3,} `(.+)`|^\| `(\w+)`", "\n\n".join(reference.python_page()), re.M):
        parent = heading or parent
        shown.add(heading or f"{parent}.{attribute}")
    public = set(re.findall(r"^python (\S+)$", "\n".join(released()), re.MULTILINE))
    # `turnlog.Client` links to `turnlog.client.Client`. The released list has no keys of typed dictionaries.
    assert {name for name in public - shown if not name.startswith("turnlog.Client.")} == set()
    assert {name for name in shown - public if not re.match(r"turnlog\.testing\.(Call|Reply)\.", name)} == set()


def test_the_request_errors_are_those_that_the_source_raises():
    raised = {(int(status), code) for status, code in re.findall(r'\(\s*([45]\d\d),\s+"(\w+)"', CODE)}
    listed = {(status, code) for status, codes in error_codes.REQUEST_ERRORS.items() for code in codes}
    passed_as_variables = {(403, "refused"), (403, "no_role"), (403, "no_organisation"), (403, "too_many_groups")}
    assert listed == raised | passed_as_variables | {(422, "batch_too_large"), (500, "hook_failed")}


def test_the_errors_of_calls_and_turns_are_those_of_the_source():
    codes = error_codes
    listed = {*codes.CALL_ERRORS, *codes.TURN_ERRORS, *codes.PARTIAL_REASONS}
    raised = set(re.findall(r'(?:Failure|Fault)\(\s*"([a-z_]+)",', CODE))
    assert "deadline_exceeded" in raised
    temporal_activity_errors = {"newer_data", "store_unavailable", "worker_stopping"}
    assert raised - listed - temporal_activity_errors == set()
    assert [code for code in listed.union(*codes.REQUEST_ERRORS.values()) if f'"{code}"' not in CODE] == []


def test_the_routes_that_are_named_exist():
    def shapes(pattern, text):
        return {re.sub(r"/(\{\w+\}|[A-Z]+)", "/*", route) for route in re.findall(pattern, text, re.MULTILINE)}

    named = shapes(r"`([A-Z]+ /v1/[\w/{}-]+)[`?]", MANUAL)
    assert named
    assert named - shapes(r"^route (\S+ \S+)$", "\n".join(released())) == set()


def test_the_source_files_that_are_named_exist():
    guides = "".join(PAGES[ROOT / f"docs/{name}.md"] for name in ("architecture", "contributing", "simulation"))
    named = re.findall(r"`([\w/]+/\w+\.(?:py|ts)|\w+/[\w/]+/)`", guides)
    assert named
    assert [name for name in named if not any((top / name).exists() for top in (ROOT, SOURCE, ROOT / "web/src"))] == []
