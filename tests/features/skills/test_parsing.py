import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.features.skills.samples import skill
from turnlog.features.skills.parsing import parse_skill
from turnlog.features.skills.schemas import InvalidSkill


def read(front, folder="notes"):
    return parse_skill(f"---\n{front}\n---\nBody.\n".encode(), folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_encoding_and_line_endings_do_not_change_a_skill(encoding, line_end):
    text = "\n\n--- \n\nname: café\n\ndescription: Für später\n\n---\n# One\n\n---\n  two \n"
    found = parse_skill(text.replace("\n", line_end).encode(encoding), "other")
    assert (found.name, found.description, found.body) == ("café", "Für später", "# One\n\n---\n  two \n")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: asked for issue #12", "Use when: asked for issue #12"),
        ("[Beta] {x} *bold* & more", "[Beta] {x} *bold* & more"),
        ('"Quoted: \\"so\\"" # why', 'Quoted: "so"'),
        ('"Sort" or "file": either', '"Sort" or "file": either'),
        ("'It's this'", "It's this"),
        (">-\n  Folded:\n  twice", "Folded: twice"),
        ("|\n  One\n\n  # Two", "One # Two"),
        ("\n  Begins below\nhttps://example.com/ goes on", "Begins below https://example.com/ goes on"),
        ("!!python/object/apply:os.getcwd []", "!!python/object/apply:os.getcwd []"),
    ],
)
def test_a_description_is_parsed_leniently(written, meant):
    assert read(f"argument-hint: [a] or b\ndescription: {written}\nmetadata:\n\tdescription: no").description == meant


@pytest.mark.parametrize(
    "written",
    [
        "Bash(git add:*) mcp__a__b",
        '"Bash(git add:*), mcp__a__b" # both',
        "['Bash(git add:*)', mcp__a__b,]",
        "\n  - Bash(git add:*)\n  # - Read\n  - mcp__a__b",
        "\n- Bash(git add:*)\n- mcp__a__b",
        ">-\n  Bash(git add:*)\n  mcp__a__b",
    ],
)
def test_allowed_tools_accepts_each_list_syntax(written):
    assert read(f"allowed-tools: {written}\ndescription: x").tools == ("Bash(git add:*)", "mcp__a__b")


def test_the_folder_name_replaces_a_missing_or_invalid_name():
    assert (read("description: x").name, read("description: x").warnings) == ("notes", ())
    unfit = read("name: ../My Notes\ndescription: x")
    assert (unfit.name, len(unfit.warnings)) == ("notes", 1)
    assert read("name: My Notes\ndescription: x", folder="").name == "my-notes"


def test_aliases_and_nesting_are_never_expanded():
    laughs = "\n".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(40))
    assert read(f"a0: &a0 [x]\n{laughs}\ndescription: *a40").description == "*a40"
    assert read(f'description: "a": {"[" * 20_000}').description.startswith('"a": [[')


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"# Notes", "does not begin with front matter"),
        (b"---\ndescription: x\n", "never ends"),
        (b"---\nname: notes\n---\n", "no description"),
        (skill("notes", "café").encode("cp1252"), "line 5 is not UTF-8"),
        (skill("notes", "x" * 300_000).encode(), "larger than"),
        (skill("notes", description="x" * 40_000).encode(), "front matter is longer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(InvalidSkill, match=cause):
        parse_skill(data, "notes")


@given(st.lists(st.sampled_from([*"\"'|>[]{}:#&*!-\\ \t\n\x85x", "\\ud800", "\\U99999999", "\nname:"])).map("".join))
def test_any_front_matter_is_refused_or_can_be_stored(written):
    try:
        found = read(f"description: {written}")
    except InvalidSkill:
        return
    assert found.model_validate_json(found.model_dump_json()) == found
