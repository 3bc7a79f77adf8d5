import pytest

from turnlog import ConfigError
from turnlog.app import read_config

TOML = '[agents.default]\ninstructions = """\nSé breve.\nNo jokes."""\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    path = tmp_path / "turnlog.toml"
    path.write_bytes(("\n" + TOML + "\n\n").replace("\n", line_end).encode(encoding))
    assert read_config(path).settings.agents["default"].instructions == "Sé breve.\nNo jokes."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[modle]", "modle: unknown key. Did you mean 'model'?"),
        (b"[agents.a]\ninstruction = 'x'", "agents.a.instruction: unknown key. Did you mean 'instructions'?"),
        (b"[[policy]]\ntool = 'a'\naction = 'allow'\nwen = 'x'", "policy[1].wen: unknown key. Did you mean 'when'?"),
        (b"[policy]\ntool = 'a'", "policy: must be a list of tables: write [[policy]]"),
        (b"[model]\ncontext_window = '8k'", "model.context_window: must be a whole number"),
        (b"[model]\nbase_url = 'localhost:1'", "model.base_url: must be an address that starts with http"),
        (b"[model]\nbase_url = 'http://a..test'", "model.base_url: must be an address"),
        (b"[model]\nbase_url = 'http://a\xe2\x80\x8b.test'", "model.base_url: must be an address"),
        (b"[model]\nbase_url = 'http://a\\b:c@a.test'", "model.base_url: must be an address"),
        (b"[model]\nbase_url = 'http://me:pass/word@a.test'", "model.base_url: must be an address"),
        (b"[limits]\nturn_s = nan", "limits.turn_s: must be a finite number"),
        (b"[model\n", "is not valid TOML"),
        (
            "a\xa0= 1".encode(),
            "is not valid TOML: Expected '=' after a key in a key/value pair (at line 1, column 2). The",
        ),
        (b"a = " + b"[" * 5000, "is nested too deeply"),
        (TOML.encode("cp1252"), "line 3 is not UTF-8 text"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_error_names_its_file_key_and_cause(tmp_path, content, message):
    path = tmp_path / "turnlog.toml"
    path.write_bytes(content)
    with pytest.raises(ConfigError) as raised:
        read_config(path)
    assert str(raised.value).startswith(f"{path}: {message}")
