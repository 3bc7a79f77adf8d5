"""Connects to Temporal, and retries while it is unavailable."""

import asyncio
import logging

from temporalio.client import Client, TLSConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter

from turnlog.adapters.temporal.target import TemporalTarget
from turnlog.util.json_text import one_line

logger = logging.getLogger(__name__)

RETRY_S = 1.0
MAX_CAUSE_CHARS = 300


class OutageLogger:
    """Logs the start and the end of an outage, and nothing in between."""

    def __init__(self, address: str) -> None:
        self._address, self._is_down = address, False

    def record(self, error: Exception) -> None:
        if not self._is_down:
            cause = one_line(str(error), MAX_CAUSE_CHARS)
            logger.warning("Temporal at %s cannot be used, so turns wait for it: %s", self._address, cause)
        self._is_down = True

    def end(self) -> None:
        if self._is_down:
            logger.warning("Temporal at %s is back", self._address)
        self._is_down = False


async def connect(target: TemporalTarget, outage: OutageLogger) -> Client:
    tls = TLSConfig(
        server_root_ca_cert=target.ca,
        domain=target.settings.server_name,
        client_cert=target.cert,
        client_private_key=target.key,
    )
    # Its core would print a warning for each failed poll, outside our logging.
    quiet = TelemetryConfig(logging=LoggingConfig(TelemetryFilter(core_level="OFF", other_level="OFF")))
    runtime = Runtime(telemetry=quiet, worker_heartbeat_interval=None)
    while True:
        try:
            return await Client.connect(
                target.address,
                namespace=target.settings.namespace,
                api_key=target.api_key,
                tls=tls if target.uses_tls else False,
                runtime=runtime,
            )
        except Exception as error:
            outage.record(error)
        await asyncio.sleep(RETRY_S)
