"""Builds the job providers at startup, checks that every tool's provider exists, and defines the standard one."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from turnlog.core.config.loader import suggest
from turnlog.core.config.settings import Config
from turnlog.core.schemas.jobs import Delivery, JobProvider, JobReport
from turnlog.core.tools.jobs import JobCallbacks
from turnlog.core.tools.spec import ToolSpec
from turnlog.util import webhook_signatures
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import JsonObject

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def build_job_callbacks(
    config: Config,
    own: Mapping[str, JobProvider],
    specs: Iterable[ToolSpec],
    environ: Mapping[str, str],
    *,
    offline: bool,
) -> JobCallbacks:
    """With `offline`, the secrets are not read, so the standard providers reject every callback."""
    providers, problems = dict(own), []
    for name, settings in config.settings.webhooks.items():
        where, keys = config.where(f"webhooks.{name}"), []
        try:
            keys = [] if offline else webhook_signatures.parse_keys(environ[settings.secret_env])
        except KeyError:
            problems.append((f"{where}.secret_env", "names an environment variable that is not set"))
        except ValueError as error:
            problems.append((settings.secret_env, str(error)))
        if providers.setdefault(name, provider := StandardWebhookProvider(keys)) is not provider:
            problems.append((where, "has the name of another provider"))
    problems += [
        (f"provider {name!r}", "a name is 1 to 64 of A-Z, a-z, 0-9, _ and -")
        for name in providers
        if not NAME.fullmatch(name)
    ]
    for spec in specs:
        if spec.waits_for is not None and spec.waits_for not in providers:
            advice = suggest(spec.waits_for, providers) if providers else f"Add [webhooks.{spec.waits_for}]."
            problems.append(
                (f"tool {spec.name}", f"waits_for names {spec.waits_for!r}, which is no provider. {advice}")
            )
    if problems:
        raise ConfigError(*problems[0], *problems[1:])
    return JobCallbacks(providers, config.settings.server.public_url)


@dataclass(frozen=True, slots=True)
class StandardWebhookProvider:
    """A provider that signs with Standard Webhooks and reports in turnlog's own format."""

    keys: list[bytes] = field(repr=False)

    def verify(self, body: bytes, headers: Mapping[str, str]) -> bool:
        return webhook_signatures.is_signed(self.keys, headers, body)

    def identify(self, payload: Any, headers: Mapping[str, str]) -> Delivery:
        if not isinstance(payload, dict):
            raise ValueError("it must be an object")
        job_id = payload.get("job_id")
        return Delivery(headers["webhook-id"], job_id=None if job_id is None else str(job_id))

    def read(self, payload: Any, arguments: JsonObject) -> JobReport:
        return JobReport(payload.get("status"), payload.get("result"), payload.get("cost_usd"))
