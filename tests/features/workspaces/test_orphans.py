"""The periodic task that deletes workspaces whose thread is gone."""

import asyncio

from turnlog.features.workspaces import feature
from turnlog.features.workspaces.service import WorkspaceService


async def test_the_cleanup_runs_again_after_a_failure(start, monkeypatch, caplog):
    failures, ran_again = [OSError("the volume is not mounted")], asyncio.Event()

    async def remove_orphans(self, store):
        if failures:
            raise failures.pop()
        ran_again.set()

    monkeypatch.setattr(feature, "SWEEP_EVERY_S", 0.01)
    monkeypatch.setattr(WorkspaceService, "remove_orphans", remove_orphans)
    await start()
    await asyncio.wait_for(ran_again.wait(), 20)
    assert "the volume is not mounted" in caplog.text
