"""Imported once by the process that `forked` forks from. It does the work that every command would repeat."""

import asyncio
import gc
import os
import pkgutil
import tempfile
import threading
from importlib import import_module

from tests.support.rig import running
from tests.support.world import World
from turnlog import Turnlog
from turnlog.testing import ScriptedModel, call, script

PACKAGES = (
    *("adapters.openai_compatible", "adapters.postgres", "adapters.temporal"),
    *("cli", "client", "features.evals.rules_only", "features.mcp_client", "server"),
)
# Not `typer.rich_utils`, which reads the terminal's settings when it is imported.
MODULES = ("alembic.command", "cel.stdlib", "jsonschema", "rich.markdown", "uvloop")


async def run_a_turn():
    """Builds the settings' classes and the routes, and compiles the statements that most commands run."""
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        free_model = model.settings | {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
        async with running(Turnlog(data=folder, model=free_model, tools=World().tools())) as rig:
            rig.agents.app.openapi()
            turn = await rig.say(script(call("mail", to="a"), "Done."))
            await rig.answer_next()
            await rig.finish(turn)


gc.disable()
for package in (import_module(f"turnlog.{name}") for name in PACKAGES):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        import_module(module.name)
for name in MODULES:
    import_module(name)
# The environment is that of whichever test came first. Each command gets its own.
os.environ.clear()
asyncio.run(run_a_turn())
tempfile.tempdir = None
assert threading.active_count() == 1, "A forked process would lack the other threads."
gc.freeze()
gc.enable()
