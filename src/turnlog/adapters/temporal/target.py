"""Reads and validates the Temporal connection settings, without importing Temporal."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec

from turnlog.core.config.settings import ClusterSettings, Config
from turnlog.core.store.schema import Location
from turnlog.util.errors import ConfigError, describe_extra

ADDRESS_VARIABLE = "TURNLOG_TEMPORAL_ADDRESS"

_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\]):(?P<port>\d{1,5})", re.ASCII)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class TemporalTarget:
    address: str
    settings: ClusterSettings
    api_key: str | None
    ca: bytes | None
    cert: bytes | None
    key: bytes | None

    @property
    def uses_tls(self) -> bool:
        return bool(self.settings.tls or self.api_key or self.ca or self.cert or self.settings.server_name)


def temporal_target(
    config: Config, location: Location, address: str | None, environ: Mapping[str, str]
) -> TemporalTarget | None:
    address = (environ.get(ADDRESS_VARIABLE, "") if address is None else address).strip()
    if not address:
        return None
    if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts["port"]) < 65536:
        raise ConfigError(ADDRESS_VARIABLE, "must be host:port, as temporal.internal:7233 is")
    if not location.url:
        raise ConfigError(ADDRESS_VARIABLE, "needs PostgreSQL, which all machines share. Set TURNLOG_DATABASE_URL")
    if find_spec("temporalio") is None:
        raise ConfigError(ADDRESS_VARIABLE, f"needs {describe_extra('cluster')}")
    settings = config.settings.cluster
    if (settings.cert_file is None) != (settings.key_file is None):
        raise ConfigError(config.where("cluster.cert_file"), "and key_file go together")
    api_key = environ.get(settings.api_key_env, "").strip() if settings.api_key_env else None
    if api_key == "":
        raise ConfigError(config.where("cluster.api_key_env"), "names an environment variable that is not set")
    ca, cert, key = (_read(config, name) for name in ("ca_file", "cert_file", "key_file"))
    return TemporalTarget(address=address, settings=settings, api_key=api_key, ca=ca, cert=cert, key=key)


def _read(config: Config, setting: str) -> bytes | None:
    if (name := getattr(config.settings.cluster, setting)) is None:
        return None
    where, path = config.where(f"cluster.{setting}"), config.resolve(name)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(where, f"{path} cannot be read: {error.strerror}") from None
    if b"-----BEGIN " not in content:
        raise ConfigError(where, f"{path} is not a PEM file")
    return content[content.index(b"-----BEGIN ") :]
