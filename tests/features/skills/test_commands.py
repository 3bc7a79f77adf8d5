import json

from tests.cli.processes import Folder
from tests.features.skills.samples import skill


def test_check_lists_a_folders_skills_and_says_why_one_is_hidden(tmp_path, folder):
    folder(
        {"a/SKILL.md": skill("a", tools="mcp.x.y"), "b/SKILL.md": skill("b", tools="mcp__x__y"), "c/SKILL.md": "No."}
    )
    project = Folder(tmp_path)
    project.write("turnlog.toml", '[model]\nname = "m"\nbase_url = "http://127.0.0.1:9"\n[tools]\nskills = ["skills"]')
    checked = project.run("check", "--json")
    report = json.loads(checked.stdout)
    assert (checked.returncode, report["skills"]) == (1, [{"name": name, "description": "Does it."} for name in "ab"])
    broken, hidden = (problem["message"] for problem in report["problems"])
    assert ("front matter" in broken, "no MCP server 'x'" in hidden) == (True, True)
    assert "'mcp.x.y' in allowed-tools is ignored" in report["warnings"][0]


def test_a_skill_is_managed_from_the_command_line(tmp_path, folder):
    folder({"notes/SKILL.md": skill("notes", "One.\n"), "notes/a.md": "A"})
    project = Folder(tmp_path, TMPDIR=str(tmp_path))
    with project.serve("--demo"):
        assert "revision 1, and enabled" in project.run("skills", "install", "skills/notes", "--enable").stdout
        assert "revision 2" in project.run("skills", "edit", "notes", EDITOR="sed -i s/One/Two/").stdout
        refused = project.run("skills", "edit", "notes", EDITOR="sed -i /description/d")
        (draft,) = tmp_path.glob("SKILL-*.md")
        assert (refused.returncode, "no description" in refused.stderr, str(draft) in refused.stderr) == (1, True, True)
        project.run("skills", "export", "notes")
        project.run("skills", "rollback", "notes", "1")
        assert project.run("skills", "show", "notes").stdout == skill("notes", "One.\n")
        assert "revision 4" in project.run("skills", "install", "notes.zip").stdout
