"""The providers that a model name can start with, and which models accept a reasoning effort.

Only providers whose SDK can use our HTTP client are listed: the proxy, the CA file, the stall timeout and `describe`
all depend on it. The others are reached through their OpenAI-compatible URL, or as a model object.
"""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from turnlog.core.config.models import ModelChoice, ReasoningEffort

_CANNOT_REASON = re.compile(r"(^|[:/])(gpt-3|gpt-4|chatgpt-4)")


class ModelProvider(NamedTuple):
    key_variables: tuple[str, ...]
    default_model: str | None = None

    def key_variable_in(self, environ: Mapping[str, str]) -> str | None:
        return next((variable for variable in self.key_variables if environ.get(variable, "").strip()), None)


# With no name in the settings, the first provider that has both a default and a key is used.
PROVIDERS = MappingProxyType(
    {
        "anthropic": ModelProvider(("ANTHROPIC_API_KEY",), "claude-sonnet-5-5"),
        "openai": ModelProvider(("OPENAI_API_KEY",), "gpt-6.2-sol"),
        "google": ModelProvider(("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini-3.8-flash"),
        "alibaba": ModelProvider(("ALIBABA_API_KEY", "DASHSCOPE_API_KEY")),
        "cerebras": ModelProvider(("CEREBRAS_API_KEY",)),
        "deepseek": ModelProvider(("DEEPSEEK_API_KEY",)),
        "fireworks": ModelProvider(("FIREWORKS_API_KEY",)),
        "moonshotai": ModelProvider(("MOONSHOTAI_API_KEY",)),
        "nebius": ModelProvider(("NEBIUS_API_KEY",)),
        "openai-chat": ModelProvider(("OPENAI_API_KEY",)),
        "openrouter": ModelProvider(("OPENROUTER_API_KEY",)),
        "ovhcloud": ModelProvider(("OVHCLOUD_API_KEY",)),
        "sambanova": ModelProvider(("SAMBANOVA_API_KEY",)),
        "together": ModelProvider(("TOGETHER_API_KEY",)),
        "vercel": ModelProvider(("VERCEL_AI_GATEWAY_API_KEY",)),
        "zai": ModelProvider(("ZAI_API_KEY",)),
    }
)

# A cloud needs no key: without one, requests are signed with the credentials that its SDK finds.
CLOUDS = MappingProxyType(
    {
        "azure": ModelProvider(("AZURE_OPENAI_API_KEY",)),
        "azure-responses": ModelProvider(("AZURE_OPENAI_API_KEY",)),
        "bedrock": ModelProvider(("AWS_BEARER_TOKEN_BEDROCK",)),
        "bedrock-mantle": ModelProvider(("AWS_BEARER_TOKEN_BEDROCK",)),
        "google-cloud": ModelProvider(()),
    }
)
CLOUD_SECRET_VARIABLES = (
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_CLIENT_CERTIFICATE_PASSWORD",
    "AZURE_CLIENT_SECRET",
)


def prefix_of(name: str) -> str:
    """The part of a name before its colon, or nothing if it is not of the form `provider:model`."""
    prefix, _, model = name.partition(":")
    return prefix if model else ""


def effort_for(choice: ModelChoice) -> ReasoningEffort | None:
    """The effort to send. It is omitted only for models known to refuse it: an error is better than ignoring it."""
    return None if _CANNOT_REASON.search(choice.name) else choice.effort
