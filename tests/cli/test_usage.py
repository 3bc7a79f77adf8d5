import tomllib

import pytest

from turnlog.cli.listing import cost_text


@pytest.mark.parametrize(
    ("usd", "estimated", "incomplete", "text"),
    [
        (None, False, True, "unknown"),
        (0.000001, False, False, "<$0.0001"),
        (1234.5, True, True, "~$1,234.50 + unknown"),
    ],
)
def test_a_cost_is_never_understated(usd, estimated, incomplete, text):
    assert cost_text(usd, estimated=estimated, incomplete=incomplete) == text


def test_a_profile_is_set_in_parts_picked_and_accounted_for(served, model):
    served.run("profiles", "set", "deep", "--efforts", "low,high", "--turn-usd", "2")
    served.run("profiles", "set", "deep", "--stage", "summary.effort=none", "--turn-usd", "")
    assert tomllib.loads(served.run("profiles", "export").stdout)["profiles"] == {
        "deep": {"default": False, "efforts": ["low", "high"], "stages": {"summary": {"effort": "none"}}}
    }
    assert "cost unknown" in served.run("run", "hi", "--profile", "deep", "--effort", "high").stderr
    assert model.requests[-1]["reasoning_effort"] == "high"
    assert served.run("usage", "--by", "model").stdout.splitlines()[1].split()[::6] == ["scripted", "unknown"]
