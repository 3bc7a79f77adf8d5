"""Runs `provider.js`, and goes through its pages as a browser would."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@asynccontextmanager
async def real_provider(**settings):
    if not shutil.which("node") or not (HERE / "node_modules").is_dir():
        pytest.skip("needs Node, and `npm ci` in tests/features/oidc")
    pipe = asyncio.subprocess.PIPE
    command = "node", HERE / "provider.js", json.dumps(settings)
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    try:
        while (line := await process.stdout.readline()) != b"listening\n":
            assert line, "the provider has exited"
        yield
    finally:
        process.stdin.close()
        await process.communicate()


async def log_in(browser, url, login):
    """Gives the address that the browser ends at."""
    page = await browser.get(url, follow_redirects=True)
    for prompt in ("login", "consent"):
        if "/interaction/" in page.url.path:
            form = {"prompt": prompt, "login": login, "password": "any"}
            page = await browser.post(page.url, data=form, follow_redirects=True)
    return str(page.url)
