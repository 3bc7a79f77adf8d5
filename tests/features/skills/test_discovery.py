import stat
import tarfile
import zipfile
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.features.skills.samples import manifest, skill, tarred, zipped
from turnlog.features.skills.archives import unpack
from turnlog.features.skills.discovery import SkillDiscovery, discover_on_disk
from turnlog.features.skills.file_tree import ArchiveTree, read_folder
from turnlog.features.skills.schemas import MAX_FILES, MAX_UNPACKED_BYTES, InvalidSkill


def search(files):
    discovery = SkillDiscovery(ArchiveTree(unpack(zipped(files))))
    discovery.search(PurePosixPath())
    return discovery


@pytest.mark.parametrize(
    "path", ["SKILL.md", "a/skill.md", "a\\SKILL.md", "repo-main/skills/a/SKILL.md", "repo/.claude/skills/a/SKILL.md"]
)
def test_a_skill_is_found_in_common_folder_layouts(path):
    discovery = search({path: skill("a"), "__MACOSX/a/SKILL.md": "\0"})
    assert (list(discovery.found), discovery.problems) == (["a"], [])


@pytest.mark.parametrize(("own", "servers"), [("plugin.json", "mcp.json"), (".claude-plugin/plugin.json", ".mcp.json")])
def test_a_package_gives_the_skills_directly_under_skills_and_its_servers_names(own, servers):
    listed = '{"mcpServers": {"db": {"type": "streamable-http", "url": "http://127.0.0.1:9/mcp"}}}'
    skills = {f"{folder}/SKILL.md": skill(folder[-1]) for folder in ("skills/a", "skills/deeper/b", "other/c")}
    (found,) = search({own: manifest("kit"), servers: listed} | skills).found.values()
    assert (found.skill.name, found.skill.package.model_dump()) == ("a", {"name": "kit", "servers": ("db",)})


@pytest.mark.parametrize(
    ("files", "names", "cause"),
    [
        ({"plugin.json": "{"}, [], "not JSON"),
        ({"plugin.json": "{}"}, [], '"name"'),
        ({"plugin.json": manifest("kit", "2.0.0")}, [], "another version"),
        ({"plugin.json": manifest("kit"), "mcp.json": "[]"}, ["a"], "not a JSON object"),
        ({"skills/b/SKILL.md": skill("a", "Another.")}, ["a"], "is taken by"),
    ],
)
def test_a_broken_file_affects_only_the_skills_that_depend_on_it(files, names, cause):
    discovery = search(files | {"skills/a/SKILL.md": skill("a")})
    (problem,) = discovery.problems
    assert (list(discovery.found), cause in problem.message) == (names, True)


@pytest.mark.parametrize("packed", [zipped, tarred])
def test_an_archive_has_size_limits_and_no_path_traversal(packed):
    for path in ("../x", "a/../../x", "/x", "a\\..\\..\\x", "C:\\x"):
        with pytest.raises(InvalidSkill, match="leads out"):
            unpack(packed({path: "x"}))
    with pytest.raises(InvalidSkill, match="twice"):
        unpack(packed({"a": "1", "./a": "2"}))
    with pytest.raises(InvalidSkill, match=f"more than {MAX_FILES} files"):
        unpack(packed({str(n): "" for n in range(MAX_FILES + 1)}))
    with pytest.raises(InvalidSkill, match="unpacks to more"):
        unpack(packed(dict.fromkeys("ab", bytes(MAX_UNPACKED_BYTES // 2 + 1))))


def test_an_archive_holds_only_plain_files():
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    kinds = (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)
    for archive in (zipped({link: "SKILL.md"}), *(tarred({"SKILL.md": ""}, [("link", kind)]) for kind in kinds)):
        with pytest.raises(InvalidSkill, match="link or a device"):
            unpack(archive)
    with pytest.raises(InvalidSkill, match="another method"):
        unpack(zipped({"a": "x"}, zipfile.ZIP_BZIP2))


@given(st.sampled_from([zipped, tarred]), st.integers(0, 400), st.binary(max_size=4), st.booleans())
def test_a_damaged_archive_is_refused_or_read(packed, at, noise, cut):
    whole = packed({"a/SKILL.md": skill("a"), "a/b": "b"})
    try:
        unpack(whole[:at] + noise + (b"" if cut else whole[at + len(noise) :]))
    except InvalidSkill:
        return


def test_a_skill_folder_may_be_a_symlink_but_its_files_cannot_link_outside(folder, tmp_path):
    folder({"kit/plugin.json": manifest("kit"), "../a/SKILL.md": skill("a"), "../a/.env": "KEY=1", "../b/x": "x"})
    (tmp_path / "skills/a").symlink_to(tmp_path / "a")
    (tmp_path / "skills/loop").symlink_to(tmp_path / "skills/loop")
    (tmp_path / "skills/kit/skills").mkdir()
    (tmp_path / "skills/kit/skills/out").symlink_to(tmp_path / "a")
    for name, target in (("in", "a/SKILL.md"), ("out", "b/x"), ("folder", "b")):
        (tmp_path / "a" / name).symlink_to(tmp_path / target)
    discovery = discover_on_disk([tmp_path / "skills", tmp_path / "nowhere"])
    assert list(discovery.found) == ["a"]
    escaped, absent = (problem.message for problem in discovery.problems)
    assert ("leads out" in escaped, "No such file" in absent) == (True, True)
    assert list(read_folder(tmp_path / "skills/a")) == ["SKILL.md", "in"]
