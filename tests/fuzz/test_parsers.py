"""Parsers raise only typed errors, for any input. `make fuzz` runs more examples, with random seeds."""

import base64
import json
import re
from contextlib import suppress

import certifi
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.features.notifications.receiver import SECRET as SIGNING_SECRET
from tests.fuzz.mutations import EDGE_VALUES, mutated_bytes, mutated_json
from tests.fuzz.targets import SECRET, TARGETS, as_bytes
from turnlog import ConfigError, Turnlog
from turnlog.core.feature import CheckReport
from turnlog.core.store.content.artifacts import inflate
from turnlog.core.tools.redaction import secrets_in
from turnlog.core.tools.results import bound_result
from turnlog.util.json_text import encode

URL = "http://127.0.0.1:9"
MODEL = {"name": "m", "base_url": URL, "context_window": 9000, "max_output_tokens": 900, "input_usd_per_mtok": 1.0}
CONFIG = {
    "model": MODEL | {"api_key_env": "HOOK", "outage_wait_s": 1, "output_usd_per_mtok": 1.0},
    "models": {"other": MODEL | {"output_usd_per_mtok": 1.0}},
    "tools": {"mcp": "mcp.json", "skills": ["skills"], "memory": True},
    "network": {"ca_file": certifi.where()},
    "policy": [{"tool": "plan", "when": 'args.to.endsWith("x") && counts.turn < 1', "action": "ask"}],
    "budget": {"turn_usd": 1.0, "user_day_usd": 2.0},
    "agents": {"default": {"instructions": "Hi", "tools": ["*"]}, "coder": {"command": ["cli", "acp"]}},
    "roles": {"reader": {"rights": ["chat"]}},
    "webhooks": {"acme": {"secret_env": "HOOK"}},
    "notifications": {"hook": {"url": URL, "secret_env": "HOOK", "kinds": ["run.failed"]}},
    "server": {"public_url": URL, "cors_origins": [URL], "drain_s": 1},
    "limits": {"turn_s": 60, "request_bytes": 9000, "running_turns": 9},
}
toml_values = st.sampled_from(
    [value for value in EDGE_VALUES if value is not None and "\\ud" not in ascii(value)] + [[], {}]
)


@pytest.mark.parametrize("check", TARGETS.values(), ids=TARGETS)
@given(data=st.data())
def test_any_input_is_parsed_or_rejected(check, data):
    check(
        data.draw(
            st.one_of(mutated_bytes(check.samples), *(mutated_json(one).map(as_bytes) for one in check.documents))
        )
    )


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(config=mutated_json(CONFIG, toml_values))
def test_any_settings_build_a_server_or_raise_config_error(config, monkeypatch, tmp_path):
    monkeypatch.setenv("HOOK", SIGNING_SECRET)
    monkeypatch.chdir(tmp_path)
    # The routes take most of the time, and depend on nothing here.
    monkeypatch.setattr("turnlog.server.asgi.build_app", lambda *given: None)
    with suppress(ConfigError):
        agents = Turnlog(config)
        for feature in agents._setup.features:
            feature.check(CheckReport(), agents.tool_names)


def test_regressions_found_by_fuzzing(monkeypatch):
    monkeypatch.setenv("HOOK", SIGNING_SECRET)
    assert Turnlog(CONFIG).model_name == "m", "the unchanged configuration must be valid"
    TARGETS["turnlog_toml"](b"a = " + b"9" * 5000)
    TARGETS["json_text"](b"[1e999]")
    for path in ("~no-such-user/a", "a\0b"):
        with pytest.raises(ConfigError, match="ca_file"):
            Turnlog(CONFIG | {"network": {"ca_file": path}})


class Holder:
    def __init__(self, value):
        self.value = value


def nested(leaves):
    """The leaves, nested in any of the containers that a tool may return."""
    wraps = [
        lambda value: [0] * 400 + [value],
        lambda value: ("x", "y", value),
        lambda value: {"id": value, "padding": "é" * 900},
        lambda value: iter([value]),
        Holder,
    ]
    return st.builds(_wrapped, leaves, st.lists(st.sampled_from(wraps), max_size=4))


def _wrapped(value, wraps):
    for wrap in wraps:
        value = wrap(value)
    return value


def stored_bytes(value, **options):
    bounded = bound_result(value, max_bytes=1024, **options)
    kept = encode(bounded.result) + (inflate(bounded.artifact.deflated) if bounded.artifact else b"")
    return kept + b"".join(map(base64.b64decode, re.findall(rb'"base64:([\w+/=]*)"', kept)))


@given(st.data(), st.sampled_from([SECRET, "8675309021", 'quo"te\\é-CANARY', "zero\u200bwidth-CANARY"]), st.booleans())
def test_known_secrets_are_redacted(data, secret, untrusted):
    raw = secret.encode()
    forms = [secret, f"a{secret}{secret}b", {secret: 1}, raw, b"\xff" + raw, ValueError(secret), json.dumps([secret])]
    value = data.draw(nested(st.sampled_from(forms + ([int(secret)] if secret.isdecimal() else []))))
    kept = stored_bytes(value, secrets=secrets_in([secret]), untrusted=untrusted)
    assert secret[-6:].encode() not in kept


@given(st.data(), st.sampled_from(["api_key", "X-Api-Key", "Authorization", "clientSecret", "db.password", "TOKEN"]))
def test_values_under_secret_names_are_redacted(data, name):
    forms = [
        {name: SECRET},
        {name: [SECRET]},
        {name.encode(): SECRET},
        (name, SECRET),
        (name.encode(), SECRET.encode()),
    ]
    assert SECRET.encode() not in stored_bytes(data.draw(nested(st.sampled_from(forms))))
