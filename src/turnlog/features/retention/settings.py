"""The `[retention]` section."""

from typing import Annotated

from pydantic import Field

from turnlog.core.config.fields import FOREVER, Days, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings


class RetentionSettings(Section):
    chat_days: Days = Field(default=FOREVER, description="Delete a chat this long after its newest event.")
    execution_days: Days = Field(
        default=90,
        description="Delete the thread of a schedule's or trigger's run, or an `/mcp` call, this long after its "
        "newest event.",
    )
    hot_days: Days = Field(
        default=30,
        description="At this age, move events of 2 KiB or more (compressed) to cold storage: another table, which keeps"
        " the main one small. Readers get the same bytes.",
    )
    usage_days: Days = Field(
        default=FOREVER,
        description="Keep charges, daily totals, jobs and the times of a user's deleted calls this long, and for as "
        "long as their thread exists. A deleted job's late report is ignored.",
    )
    audit_days: Days = Field(default=FOREVER, description="Keep audit entries this long.")
    max_bytes: Annotated[int, Field(ge=2**20)] | None = Field(
        default=None,
        description="The store's size limit, measured every 5 seconds. The log and `turnlog doctor` warn at 80%. It "
        "counts SQLite's pages in use, or PostgreSQL's live rows (sampled above 1,000 pages) without "
        "indexes. Workspaces do not count. Unset: no limit.",
    )


class RetentionConfig(FeatureSettings):
    retention: RetentionSettings = Field(
        default=defaults_of(RetentionSettings),
        description="How long data is kept. Give all processes the same values, or the shortest wins.",
    )
