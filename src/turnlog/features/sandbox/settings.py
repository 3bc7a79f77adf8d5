"""The `[sandbox]` section."""

from pydantic import Field

from turnlog.core.config.fields import Count, Name, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings
from turnlog.util.units import DAY_S, MIB

MAX_BYTES = 2**50


class SandboxSettings(Section):
    enabled: bool = Field(default=False, description="Offer the sandbox tools.")
    read_only: list[Name] = Field(
        default=[],
        description="More host folders to show, at the same paths. The `bin` of each comes first on the `PATH`.",
    )
    timeout_s: float = Field(
        default=120, gt=0, le=DAY_S, description="The time for one command, or less if the turn's time ends first."
    )
    memory_bytes: int = Field(
        default=1024 * MIB,
        ge=32 * MIB,
        le=MAX_BYTES,
        description="The memory for one command's processes and its `/tmp` together.",
    )
    processes: int = Field(
        default=128, ge=4, le=1_000_000, description="The most processes and threads of one command."
    )
    disk_bytes: int = Field(
        default=1024 * MIB,
        ge=MIB,
        le=MAX_BYTES,
        description="The size of one workspace, counting at least 4 KiB for each entry. Above it, commands can only "
        "read and delete.",
    )
    output_bytes: int = Field(
        default=MIB,
        ge=1024,
        le=16 * MIB,
        description="A command that prints more is stopped. The model sees `limits.result_bytes` of the output, and the"
        " rest is a file.",
    )
    running_commands: Count = Field(
        default=8,
        description="The most commands at once in one process. Others wait, and waiting beyond a minute counts against "
        "their time.",
    )


class SandboxConfig(FeatureSettings):
    sandbox: SandboxSettings = Field(
        default=defaults_of(SandboxSettings), description="The sandbox for bash and Python."
    )
