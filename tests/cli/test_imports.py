"""A start imports only what it uses."""

import subprocess
import sys

from turnlog.core.store import schema

PROGRAM = """
import sys
from turnlog.cli.root import app

app(["--help"], standalone_mode=False)
assert not {"asyncio", "pydantic", "turnlog.cli.options"} & sys.modules.keys()

import turnlog.core.files.worker_main, turnlog.util.json_schema_main
assert not {"asyncio", "pydantic"} & sys.modules.keys()

import gc, pydantic
from turnlog.cli.preload import loading_libraries

with loading_libraries():
    import turnlog.cli.commands.serve
assert gc.isenabled() and not pydantic.BaseModel.model_config, "the user's code must find the defaults"

server = turnlog.Turnlog(data=".", run_turns=False)
with server.sync_client():
    pass
unused = '''
    alembic cel cryptography genai_prices httpx2 jsonschema jwt mcp opentelemetry.sdk PIL psycopg
    pydantic_ai sqlalchemy.dialects.postgresql sqlalchemy.orm tarfile temporalio yaml
    turnlog.core.plans.executor turnlog.core.store.budget.reports turnlog.core.store.verify turnlog.core.tools.service
    turnlog.server.routes.users
'''.split()
unused_features = '''
    channels.cards.delivery channels.service coding_agents.process_pool evals.rules_only exports.service
    frontends.service fullenrich.tools mcp_client.source oidc.routes openai_api.schemas privacy.service
    research.service retention.service sandbox.service schedules.routes skills.routes triggers.receiver
'''.split()
loaded = {*unused, *(f"turnlog.features.{name}" for name in unused_features)} & sys.modules.keys()
assert not loaded, loaded

# This imports every route, and raises if a lazy router's paths leave one out.
assert "/v1/ag-ui" in server.app.openapi()["paths"]
"""


def test_help_helper_processes_and_a_plain_server_import_only_what_they_use(tmp_path):
    schema.prepare(schema.Location(tmp_path / "turnlog.db"), migrate=True)
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
