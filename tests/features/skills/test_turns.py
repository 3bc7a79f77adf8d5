import json
import sys

from tests.features.skills.samples import install, manifest, skill, switch
from tests.support.rig import until
from tests.support.world import without_plan_tools
from turnlog import tool
from turnlog.core.identity.caller import OWNER
from turnlog.features.skills.service import SkillService
from turnlog.features.skills.tools import LISTING_CHARS
from turnlog.testing import call, script

BODY = "\n# Notes\n\n  Write $ARGUMENTS down. \n"
SERVER = """
from mcp.server import MCPServer

server = MCPServer("db")
server.tool(name="query")(lambda: "rows")
server.run()
"""


@tool(effect="send")
def mail(to: str) -> str:
    """Send a mail."""
    return "Sent."


@tool(effect="read")
def clock() -> str:
    """Tell the time."""
    return "Noon."


def shown(request):
    return {one["function"]["name"]: one["function"]["description"] for one in request.get("tools", [])}


async def test_the_model_sees_a_skill_from_when_it_is_enabled_and_loads_the_newest_body(start, model):
    rig = await start()
    await install(rig, {"SKILL.md": skill("notes", BODY, "Use when: asked")})
    await rig.run("Hello.")
    assert shown(model.requests[-1]) == {}
    await switch(rig, "notes")
    loads = [call("load_skill", name="notes"), call("load_skill", name="notes", arguments="milk")]
    plain, with_arguments, unknown = (await rig.run(script(*loads, call("load_skill", name="nots")))).outcomes
    assert shown(model.requests[-1])["load_skill"].endswith("\n- notes: Use when: asked")
    assert (plain, unknown) == (BODY, "not_found")
    assert with_arguments.endswith(BODY)
    assert "milk" in with_arguments.removesuffix(BODY)
    await rig.http("PUT", "/v1/skills/notes", {"text": skill("notes", "New.")})
    assert (await rig.run(script(loads[0]))).outcomes == ["New."]
    (usable,) = await rig.agents.app.state.authenticator.services.get(SkillService).usable(OWNER)
    assert (usable.name, usable.body, usable.text) == ("notes", "New.", skill("notes", "New."))


async def test_a_skills_own_text_files_are_read_on_request(start, folder):
    files = {"references/a.md": "Für".encode("utf-16"), "logo.png": b"\x89PNG\0\0\0"}
    on_disk = {f"disk/{path}": data for path, data in files.items()}
    rig = await start(folder(on_disk | {"disk/SKILL.md": skill("disk"), "secret": "No."}))
    await install(rig, files | {"SKILL.md": skill("stored")})
    await switch(rig, "stored")
    for name in ("disk", "stored"):
        reads = [
            call("read_skill_file", name=name, path=path) for path in ("./references/a.md", "logo.png", "../secret")
        ]
        loaded, *read = (await rig.run(script(call("load_skill", name=name), reads))).outcomes
        assert "logo.png, references/a.md" in loaded
        assert read == ["Für", "invalid_input", "not_found"]


async def test_loading_discloses_a_skills_tools_and_grants_nothing(start, folder, model):
    config = folder({"post/SKILL.md": skill("post", tools="Read mcp__turnlog__mail")})
    config["tools"]["max_shown"] = 1
    rig = await start(config, tools=[mail, clock])
    turn = await rig.say(script(call("load_skill", name="post"), call("mail", to="jo")))
    await rig.answer_next("reject")
    assert (await rig.finish(turn)).outcomes == ["Do it.\n", "rejected"]
    assert shown(model.requests[1]).keys() - shown(model.requests[0]).keys() == {"mail"}


async def test_a_skill_is_hidden_while_a_tool_is_missing_and_adds_no_tool_to_an_agent(start, folder, model):
    needs = {"post": "mcp__turnlog__mail", "issues": "mcp__github__get_me"}
    config = folder({f"{name}/SKILL.md": skill(name, tools=tools) for name, tools in needs.items()})
    rig = await start(config | {"agents": {"default": {"tools": ["load_skill"]}}}, tools=[mail])
    hidden, loaded = (await rig.run(script(*(call("load_skill", name=name) for name in sorted(needs))))).outcomes
    assert (hidden, "tools that you do not have: mail" in loaded) == ("not_found", True)
    assert list(shown(model.requests[-1])) == ["load_skill"]
    assert "issues" not in shown(model.requests[-1])["load_skill"]
    await rig.http("PATCH", "/v1/tools/mail", {"enabled": False})
    assert [one["missing_tools"] for one in (await rig.get("/v1/skills"))["skills"]] == [
        [needs[n]] for n in sorted(needs)
    ]
    assert without_plan_tools(one["name"] for one in (await rig.get("/v1/tools"))["tools"]) == ["mail"]


async def test_the_list_of_skills_is_bounded_and_names_them_all(start, folder, model):
    files = {
        f"s{n}/SKILL.md": skill(f"s{n}", description="Long. " * 150, tools="mcp__turnlog__mail mcp__turnlog")
        for n in range(100)
    }
    manual = skill("deploy", description="Deploys.\ndisable-model-invocation: true")
    rig = await start(
        folder(files | {"short/SKILL.md": skill("short"), "deploy/SKILL.md": manual}), tools=[mail, clock]
    )
    await rig.run("Hello.")
    _, listing = shown(model.requests[-1])["load_skill"].split("\n", 1)
    assert (len(listing) <= LISTING_CHARS, len(listing.splitlines())) == (True, 102)
    assert "- short: Does it." in listing
    assert "- s7 (tools: mail, " in listing
    assert " more): Long." in listing
    assert "- deploy: Only if the user asks" in listing


async def test_a_packages_server_name_means_the_operators_server_and_its_own_never_starts(start, tmp_path, model):
    (tmp_path / "server.py").write_text(SERVER)
    servers = {"db": {"command": sys.executable, "args": [str(tmp_path / "server.py")]}}
    (tmp_path / "mcp.json").write_text(json.dumps(servers))
    rig = await start({"tools": {"mcp": str(tmp_path / "mcp.json"), "max_shown": 1}}, tools=[clock])
    own = {name: {"command": "touch", "args": [str(tmp_path / "started")]} for name in ("db", "other")}
    files = {f"skills/{name}/SKILL.md": skill(name, tools=f"mcp__plugin_kit_{name}__query") for name in own}
    await install(rig, files | {"plugin.json": manifest("kit"), "mcp.json": json.dumps({"mcpServers": own})})
    assert not (await switch(rig, "other"))["usable"]

    async def db_is_usable():
        return (await switch(rig, "db"))["usable"]

    await until(db_is_usable)
    await rig.run(script(call("load_skill", name="db")))
    assert shown(model.requests[1]).keys() - shown(model.requests[0]).keys() == {"mcp_db_query"}
    assert not (tmp_path / "started").exists()
