import asyncio
from zipfile import ZipFile

import pytest
from typer.testing import CliRunner

from tests.features.privacy.support import SECRET, new_user
from turnlog.cli.main import app


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
async def test_erasing_needs_a_yes_and_an_export_overwrites_nothing(start, tmp_path):
    rig, archive = await start(), tmp_path / "ann.zip"
    ann_id, ann = await new_user(rig, "Ann")
    await ann.run(SECRET)

    async def succeeds(*arguments, typed=""):
        env = {"TURNLOG_URL": rig.url, "TURNLOG_TOKEN": rig.token}
        return (await asyncio.to_thread(CliRunner().invoke, app, arguments, typed, env)).exit_code == 0

    assert not await succeeds("erase", "user", ann_id, typed="n\n")
    assert await succeeds("erase", "event", "t", "1", "--owner", ann_id, typed="y\n")
    assert [await succeeds("export", who, "-o", str(archive)) for who in ("nobody", ann_id, "me")] == [
        False,
        True,
        False,
    ]
    with ZipFile(archive) as files:
        assert b"[erased]" in files.read("threads/1-t/events.jsonl")
    assert await succeeds("erase", "user", ann_id, "--yes")
    assert (await rig.http("GET", f"/v1/users/{ann_id}")).status == 404
