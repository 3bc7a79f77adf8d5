"""The `[sandbox]` section."""

from typing import Annotated

from pydantic import Field

from turnlog.core.config.fields import Count, Name, Section
from turnlog.core.config.settings import FeatureSettings
from turnlog.util.units import DAY_S, MIB

MAX_BYTES = 2**50


class SandboxSettings(Section):
    enabled: bool = False
    read_only: list[Name] = []
    timeout_s: Annotated[float, Field(gt=0, le=DAY_S)] = 120
    memory_bytes: Annotated[int, Field(ge=32 * MIB, le=MAX_BYTES)] = 1024 * MIB
    processes: Annotated[int, Field(ge=4, le=1_000_000)] = 128
    disk_bytes: Annotated[int, Field(ge=MIB, le=MAX_BYTES)] = 1024 * MIB
    output_bytes: Annotated[int, Field(ge=1024, le=16 * MIB)] = MIB
    running_commands: Count = 8


class SandboxConfig(FeatureSettings):
    sandbox: SandboxSettings = SandboxSettings()
