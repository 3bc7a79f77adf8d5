"""The providers that a model's name can begin with.

Only those whose SDK accepts our HTTP client are listed: the proxy, the CA file, the stall timeout and `describe`
all depend on it. The others are reached through their OpenAI-compatible address.

MERGED: Which models are told a reasoning effort."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from turnlog.core.config.models import ModelChoice, ReasoningEffort


@dataclass(frozen=True, slots=True)
class Provider:
    key_variables: tuple[str, ...]
    default_model: str | None = None

    def key_variable_in(self, environ: Mapping[str, str]) -> str | None:
        return next((variable for variable in self.key_variables if environ.get(variable, "").strip()), None)


# With no name in the settings, the first provider that has both a default and a key is used.
PROVIDERS = MappingProxyType(
    {
        "anthropic": Provider(("ANTHROPIC_API_KEY",), "claude-sonnet-5-5"),
        "openai": Provider(("OPENAI_API_KEY",), "gpt-6.2-sol"),
        "google": Provider(("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini-3.8-flash"),
        "alibaba": Provider(("ALIBABA_API_KEY", "DASHSCOPE_API_KEY")),
        "cerebras": Provider(("CEREBRAS_API_KEY",)),
        "deepseek": Provider(("DEEPSEEK_API_KEY",)),
        "fireworks": Provider(("FIREWORKS_API_KEY",)),
        "moonshotai": Provider(("MOONSHOTAI_API_KEY",)),
        "nebius": Provider(("NEBIUS_API_KEY",)),
        "openai-chat": Provider(("OPENAI_API_KEY",)),
        "openrouter": Provider(("OPENROUTER_API_KEY",)),
        "ovhcloud": Provider(("OVHCLOUD_API_KEY",)),
        "sambanova": Provider(("SAMBANOVA_API_KEY",)),
        "together": Provider(("TOGETHER_API_KEY",)),
        "vercel": Provider(("VERCEL_AI_GATEWAY_API_KEY",)),
        "zai": Provider(("ZAI_API_KEY",)),
    }
)


def prefix_of(name: str) -> str:
    """The part of a name before its colon, or nothing if it is not of the form `provider:model`."""
    prefix, _, model = name.partition(":")
    return prefix if model else ""


_CANNOT_REASON = re.compile(r"(^|[:/])(gpt-3|gpt-4|chatgpt-4)")


def effort_for(choice: ModelChoice) -> ReasoningEffort | None:
    """Withheld only from a model that is known to refuse it. For any other, a refusal is better than silence."""
    return None if _CANNOT_REASON.search(choice.name) else choice.effort
