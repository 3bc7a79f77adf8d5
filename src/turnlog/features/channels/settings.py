"""The `[channels]` section."""

from pydantic import Field

from turnlog.core.config.fields import Days, Name, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings
from turnlog.features.channels.email.settings import EmailSettings
from turnlog.features.channels.slack.settings import SlackSettings


class ChannelRetentionSettings(Section):
    channel_message_days: Days = Field(
        default=30,
        description="Keep the hash of a channel message's id this long, and why it started no turn. A message that "
        "still waits is deleted too.",
    )


class ChannelSections(Section):
    email: EmailSettings | None = Field(default=None, description="Email. It needs the extra `email`.")
    slack: SlackSettings | None = Field(default=None, description="Slack. It needs the extra `slack`.")


class ChannelApprovalSettings(Section):
    send_to: list[Name] = Field(
        default=[],
        description="The channels, such as `slack`, that get a card for each approval, question and unknown outcome "
        "from any source. A channel always gets those of its own turns.",
    )


class ChannelsConfig(FeatureSettings):
    channels: ChannelSections = Field(
        default=ChannelSections(), description="Give every server and worker the same sections and secrets."
    )
    approvals: ChannelApprovalSettings = defaults_of(ChannelApprovalSettings)
    retention: ChannelRetentionSettings = defaults_of(ChannelRetentionSettings)
