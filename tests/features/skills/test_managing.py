import asyncio
import json
import zipfile
from io import BytesIO

from tests.cli.processes import Folder
from tests.features.skills.samples import install, manifest, skill, switch, tarred, zipped
from tests.support.rig import running
from turnlog import Caller

NOTES = "/v1/skills/notes"


async def test_a_skill_is_installed_edited_rolled_back_exported_and_removed(start):
    rig = await start()
    files = {"notes/SKILL.md": skill("notes", "One."), "notes/references/a.md": "A"}
    (listed,) = (await install(rig, files))["skills"]
    assert listed == {
        "name": "notes",
        "description": "Does it.",
        "origin": "installed",
        "package": None,
        "revision": 1,
        "enabled": False,
        "usable": False,
        "tools": [],
        "missing_tools": [],
        "warnings": [],
    }
    assert (await switch(rig, "notes"))["usable"]
    _, edited = await rig.http("PUT", NOTES, {"text": skill("notes", "Two."), "base_revision": 1})
    assert (edited["revision"], edited["enabled"]) == (2, True)
    assert edited["files"] == [{"path": "references/a.md", "size": 1}]
    _, back = await rig.http("POST", f"{NOTES}/rollback", {"revision": 1})
    assert back["text"] == skill("notes", "One.")
    assert [(one["revision"], one["by"]) for one in back["revisions"]] == [(3, "@owner"), (2, "@owner"), (1, "@owner")]
    assert (await rig.get(f"{NOTES}?revision=2"))["text"] == skill("notes", "Two.")

    async with rig.open("GET", f"{NOTES}/export") as response:
        exported = await response.read()
    with zipfile.ZipFile(BytesIO(exported)) as archive:
        assert {name: archive.read(name).decode() for name in archive.namelist()} == files
    assert (await rig.http("POST", "/v1/skills", exported)).body["skills"][0]["revision"] == 3

    assert [(await rig.http("DELETE", NOTES)).status for _ in range(2)] == [204, 404]
    actions = ("installed", "enabled", "edited", "rolled_back", "removed")
    assert await rig.audited() == [f"skill.{action}" for action in actions]
    (again,) = (await install(rig, files))["skills"]
    assert (again["revision"], again["enabled"]) == (1, False)


async def test_only_one_concurrent_edit_is_saved_and_refusals_name_their_cause(start):
    rig = await start()
    for base in (0, 1):
        edits = [{"text": skill("notes", f"{base} {n}"), "base_revision": base} for n in range(4)]
        answers = await asyncio.gather(*(rig.http("PUT", NOTES, edit) for edit in edits))
        assert sorted(status for status, _ in answers) == [200, 409, 409, 409]
    for text, cause in (
        ("Hello.", "front matter"),
        (skill("other"), "names it 'other'"),
        (skill("notes", "\0"), "zero"),
    ):
        status, problem = await rig.http("PUT", NOTES, {"text": text})
        assert (status, cause in problem["detail"]) == (422, True)
    assert (await rig.http("POST", "/v1/skills", b"hello")).status == 422
    assert (await rig.http("POST", f"{NOTES}/rollback", {"revision": 9})).status == 404
    assert [(await rig.http(method, "/v1/skills/%00")).status for method in ("GET", "DELETE")] == [404, 404]
    assert (await rig.get(NOTES))["revision"] == 2


async def test_a_package_is_updated_whole_and_keeps_what_was_enabled(start):
    rig = await start()
    package = {"plugin.json": manifest("kit"), "mcp.json": '{"mcpServers": {"db": {"command": "./run"}}}'}
    first = package | {f"skills/{name}/SKILL.md": skill(name) for name in "abc"} | {"skills/bad/SKILL.md": "No."}
    _, installed = await rig.http("POST", "/v1/skills", tarred({f"./kit/{path}": one for path, one in first.items()}))
    assert [(one["name"], one["package"]) for one in installed["skills"]] == [("a", "kit"), ("b", "kit"), ("c", "kit")]
    assert [problem["where"] for problem in installed["problems"]] == ["kit/skills/bad/SKILL.md"]
    assert "'db' is never started" in installed["skills"][0]["warnings"][0]
    await switch(rig, "a")

    updated = await install(rig, package | {f"skills/{name}/SKILL.md": skill(name, "New.") for name in "ab"})
    assert [(one["revision"], one["enabled"]) for one in updated["skills"]] == [(2, True), (2, False)]
    assert [problem["where"] for problem in updated["problems"]] == ["c"]
    assert (await rig.http("PUT", "/v1/skills/a", {"text": skill("a", "Mine.")})).body["package"] == "kit"

    rival = {"plugin.json": manifest("rival"), "skills/0/SKILL.md": skill("0"), "skills/a/SKILL.md": skill("a")}
    assert (await rig.http("POST", "/v1/skills", zipped(rival))).body["code"] == "skill_exists"
    assert [one["name"] for one in (await rig.get("/v1/skills"))["skills"]] == ["a", "b", "c"]


async def test_a_folder_skill_starts_enabled_and_is_read_only(build, folder):
    async with running(build()) as rig:
        await install(rig, {"SKILL.md": skill("notes", "Installed.")})
    config = folder({"notes/SKILL.md": skill("notes"), "notes/a.txt": "A"})
    async with running(build(config)) as rig:
        shown = await rig.get(NOTES)
        assert (shown["origin"], shown["usable"], shown["revision"], shown["revisions"]) == ("folder", True, None, [])
        assert shown["files"] == [{"path": "a.txt", "size": 1}]
        assert "takes the place" in (await rig.get("/v1/skills"))["problems"][0]["message"]
        assert [(await rig.http("DELETE", NOTES)).status for _ in range(2)] == [204, 409]
        assert (await rig.http("PUT", NOTES, {"text": skill("notes")})).status == 409
        assert (await rig.http("POST", f"{NOTES}/rollback", {"revision": 1})).status == 409
        assert (await rig.http("POST", "/v1/skills", zipped({"SKILL.md": skill("notes")}))).status == 409
        await switch(rig, "notes", False)
    async with running(build(folder({"notes/SKILL.md": skill("notes", "New.")}))) as rig:
        shown = await rig.get(NOTES)
        assert (shown["enabled"], shown["text"]) == (False, skill("notes", "New."))


async def test_skills_are_the_organisations_and_only_its_admins_change_them(start):
    callers = {"member": Caller("m"), "stranger": Caller("s", "other", frozenset({"chat", "admin"}))}
    rig = await start(authenticate=lambda request: callers[request.headers["authorization"].split()[1]])
    member, stranger = map(rig.signed_in_as, callers)
    await install(rig, {"SKILL.md": skill("notes")})
    changes = [("PATCH", NOTES, {"enabled": True}), ("POST", f"{NOTES}/rollback", {"revision": 1}), ("DELETE", NOTES)]
    additions = [("PUT", NOTES, {"text": skill("notes")}), ("POST", "/v1/skills", zipped({"SKILL.md": skill("x")}))]
    assert {(await member.http(*request)).status for request in changes + additions} == {403}
    assert {(await stranger.http(*one)).status for one in [*changes, ("GET", NOTES), ("GET", f"{NOTES}/export")]} == {
        404
    }
    assert (await member.get(NOTES))["revision"] == 1
    assert (await stranger.get("/v1/skills"))["skills"] == []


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
