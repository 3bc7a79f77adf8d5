import pytest

from tests.features.skills.samples import skill
from turnlog.features.skills.parsing import parse_skill
from turnlog.features.skills.required_tools import ToolInventory

TOOLS = ["crm.find", "read", "mcp.github.get_me", "mcp.github.list_issues", "mcp.my.db.run.sql"]
SERVERS = ["github", "my.db", "down"]
INVENTORY = ToolInventory(TOOLS, SERVERS)


def needing(tools):
    return parse_skill(skill("a", tools=tools).encode(), "a")


@pytest.mark.parametrize(
    ("written", "tools"),
    [
        ("mcp__github__get_me", ["mcp.github.get_me"]),
        ("mcp__github", ["mcp.github.get_me", "mcp.github.list_issues"]),
        ("mcp__github__* mcp__github__list_issues", ["mcp.github.list_issues", "mcp.github.get_me"]),
        ("mcp__plugin_dev-kit_github__list_*", ["mcp.github.list_issues"]),
        ("mcp__my_db__run_sql", ["mcp.my.db.run.sql"]),
        ("mcp__turnlog__crm_find", ["crm.find"]),
        ("Read, Bash(git:*), WebSearch, shell", []),
    ],
)
def test_a_reference_finds_its_tools(written, tools):
    needs = INVENTORY.required_by(needing(written))
    assert (list(needs.tools), needs.missing, list(INVENTORY.warnings_for(needing(written)))) == (tools, (), [])


@pytest.mark.parametrize(
    ("written", "cause", "known_unlisted"),
    [
        ("mcp__linear__get_me", "no MCP server 'linear'", True),
        ("mcp__turnlog__get_me", "no tool 'get_me'", True),
        ("mcp__github__list_issue", "Did you mean mcp__github__list_issues?", False),
        ("mcp__down__*", "lists no tools", False),
    ],
)
def test_a_missing_tool_has_a_cause(written, cause, known_unlisted):
    assert INVENTORY.required_by(needing(written)).missing == (written,)
    assert cause in INVENTORY.why_missing(written)
    assert (
        bool(ToolInventory(["crm.find"], SERVERS, listed=False).required_by(needing(written)).missing) == known_unlisted
    )


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        *((near, "mcp__github__get_me") for near in ("mcp.github.get_me", "mcp_github_get_me", "mcp:github/get_me")),
        *((near, "mcp__turnlog__crm_find") for near in ("crm.find", "crm_fnd")),
        ("mcp.linear.search", "mcp__SERVER__TOOL"),
    ],
)
def test_a_near_miss_is_ignored_with_a_warning(written, advice):
    needs, (warning,) = INVENTORY.required_by(needing(written)), INVENTORY.warnings_for(needing(written))
    assert (needs.tools, needs.missing, advice in warning) == ((), (), True)
