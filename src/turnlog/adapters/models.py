"""Builds the model registry, and chooses the adapter for each model."""

from collections.abc import Mapping

from turnlog.adapters.pydantic_ai.lazy import LazyAdapter
from turnlog.core.config.models import ModelChoice
from turnlog.core.config.settings import Config
from turnlog.core.models.endpoints import ModelEndpoint
from turnlog.core.models.model import ModelAdapter
from turnlog.core.models.pricing import Pricing
from turnlog.core.models.registry import ModelRegistry


def create_models(config: Config, environ: Mapping[str, str], *, offline: bool = False) -> ModelRegistry:
    return ModelRegistry(config, environ, _create_adapter, offline=offline)


def _create_adapter(choice: ModelChoice, endpoint: ModelEndpoint, pricing: Pricing) -> ModelAdapter:
    if not choice.compatible:
        return LazyAdapter(choice, endpoint, pricing)
    from turnlog.adapters.openai_compatible.adapter import CompatibleAdapter  # aiohttp is slow to import

    return CompatibleAdapter(choice, endpoint, pricing)
