"""The documentation's examples run, its settings load, its links lead somewhere, and its names are the source's."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.released.surface import released
from turnlog.app import FEATURES, read_config
from turnlog.core.log.events import EVENT_TYPES

ROOT = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
SOURCE = ROOT / "src/turnlog"


def examples(language):
    return [
        pytest.param(code, id=f"{path.stem}-{number}")
        for path, text in PAGES.items()
        for number, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL), 1)
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, tmp_path):
    (tmp_path / "example.py").write_text(code)
    runner = ["-m", "pytest", "-o", "asyncio_mode=auto"] if "def test_" in code else []
    # The key lets an example build a server with no model named. None of them starts such a server.
    env = os.environ | {"ANTHROPIC_API_KEY": "unused", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "PYTEST_ADDOPTS": ""}
    done = subprocess.run([sys.executable, *runner, "example.py"], cwd=tmp_path, env=env, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.mark.parametrize("toml", examples("toml"))
def test_a_configuration_example_loads(toml):
    assert read_config(tomllib.loads(toml)).settings != FEATURES.settings_model()


def anchors(page):
    """As GitHub makes them from a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    broken = []
    for path in [*PAGES, *ROOT.glob("examples/*/README.md")]:
        for link in re.findall(r"]\((?!https?:)([^)]+)", path.read_text()):
            file, _, anchor = link.partition("#")
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.relative_to(ROOT)} links to {link}")
    assert broken == []


def test_every_event_type_and_setting_is_described():
    sections = [field.annotation for field in FEATURES.settings_model.model_fields.values()]
    keys = [key for section in sections for key in getattr(section, "model_fields", ())]
    assert [name for name in (*EVENT_TYPES, *keys) if not re.search(rf"[`.\n]{name}\b", MANUAL)] == []


def test_every_error_code_is_listed():
    source = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    codes = set(re.findall(r'(?:Problem|__init__)\(\s*[45]\d\d,\s+"(\w+)"', source))
    errors = PAGES[ROOT / "docs/http.md"].partition("## Errors")[2]
    assert "thread_busy" in codes
    assert codes - set(re.findall(r"`(\w+)`", errors)) == set()


def test_the_routes_that_are_named_exist():
    def shapes(pattern, text):
        return {re.sub(r"/(\{\w+\}|[A-Z]+)", "/*", route) for route in re.findall(pattern, text, re.MULTILINE)}

    ours = MANUAL.replace(PAGES[ROOT / "docs/research.md"], "")  # that page names vendors' routes
    named = shapes(r"`([A-Z]+ /v1/[\w/{}-]+)[`?]", ours)
    assert named
    assert named - shapes(r"^route (\S+ \S+)$", "\n".join(released())) == set()


def test_the_source_files_that_are_named_exist():
    guides = "".join(PAGES[ROOT / f"docs/{name}.md"] for name in ("architecture", "contributing", "simulation"))
    named = re.findall(r"`([\w/]+/\w+\.(?:py|ts)|\w+/[\w/]+/)`", guides)
    assert named
    assert [name for name in named if not any((top / name).exists() for top in (ROOT, SOURCE, ROOT / "web/src"))] == []
