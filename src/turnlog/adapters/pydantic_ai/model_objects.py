"""Runs a pydantic-ai `Model` that the host application built, with its own client and settings.

We do not see its connection, so this supplies what our transport does for other models: the stall timeout, and the
credentials to mask.

- A budget may lower the object's output limit, and a configured `temperature` or `effort` replaces its own.
- Without prices in its table, it is priced by its id. A `FallbackModel` is priced only after each reply, by the model
  that answered. It gets no cache markers, so set `cache` in its models' settings.
- It uses its own client, which its owner closes. `network.ca_file` and the limit on a reply's size do not apply.
- `stall_timeout_s` is the time between its events, and 600 by default.
- The settings of an agent's own object are `[models.agent-NAME]`.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from operator import attrgetter
from typing import Any, cast

from pydantic_ai import RunContext, exceptions, messages, models
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from turnlog.core.models import errors
from turnlog.core.models.endpoints import ModelEndpoint
from turnlog.core.models.errors import AttemptFailed
from turnlog.util.errors import causes_of

# The turn or the operator chose these. Our other settings are only defaults.
_CHOSEN_SETTINGS = frozenset({"max_tokens", "tool_choice", "temperature", "thinking", "openai_reasoning_effort"})
_PROVIDER_MODULES = tuple(f"pydantic_ai.models.{name}" for name in ("anthropic", "bedrock", "google", "openai"))
_KEY_ATTRIBUTES = ("client.api_key", "client.auth_token", "client._api_client.api_key")
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)
_AWS_SESSION_TOKEN = re.compile(r"x-amz-security-token:([\w+/=]+)")


class HostModel(WrapperModel):
    def __init__(self, endpoint: ModelEndpoint) -> None:
        super().__init__(endpoint.model_object)
        self._endpoint = endpoint
        self._layers = list(_layers_of(self.wrapped))
        self._leaves = [model for model in self._layers if not isinstance(model, WrapperModel | FallbackModel)]
        self._can_stream = all(map(_can_stream, self._layers))
        self._falls_back = any(isinstance(model, FallbackModel) for model in self._layers)

    @property
    def profile(self) -> ModelProfile:
        """For a `FallbackModel`, which has none, what its models agree on."""
        if not self._falls_back:
            return self.wrapped.profile
        first, *others = (dict(model.profile) for model in self._leaves)
        return cast(ModelProfile, {k: v for k, v in first.items() if all(other.get(k) == v for other in others)})

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[messages.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: models.ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[models.StreamedResponse]:
        settings, timeout_s = self._settings_from(model_settings or {}), self._endpoint.stall_timeout_s
        try:
            async with (
                asyncio.timeout(timeout_s) as stall,
                self._open(messages, settings, model_request_parameters) as stream,
            ):
                yield cast(models.StreamedResponse, _WatchedStream(stream, stall, timeout_s, self._falls_back))
        except Exception as error:
            # A FallbackModel raises the errors of all its models.
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[-1]
            self._remember_secrets(error)
            if isinstance(error, TimeoutError):
                raise AttemptFailed(errors.STALLED) from None
            raise error from error.__cause__

    @asynccontextmanager
    async def _open(
        self, history: list[messages.ModelMessage], settings: ModelSettings, parameters: models.ModelRequestParameters
    ) -> AsyncGenerator[models.StreamedResponse]:
        if self._can_stream:
            async with self.wrapped.request_stream(history, settings, parameters) as stream:
                yield stream
        else:
            response = await self.wrapped.request(history, settings, parameters)
            yield models.CompletedStreamedResponse(response, model_request_parameters=parameters, replay_events=True)

    def _settings_from(self, ours: Mapping[str, Any]) -> ModelSettings:
        """Our settings, without the defaults that would replace the object's own."""
        own: list[Mapping[str, Any]] = [model.settings or {} for model in self._leaves]
        taken = {key for settings in own for key in settings} - _CHOSEN_SETTINGS
        if any("cache" in key for key in taken):
            taken |= {key for key in ours if "cache" in key}
        if any(model.system == "bedrock" for model in self._leaves):
            # boto3 takes its retries from its client, and pydantic-ai would warn.
            taken.add("max_retries")
        kept = {key: value for key, value in ours.items() if key not in taken}
        if "max_tokens" in kept:
            kept["max_tokens"] = min(filter(None, (settings.get("max_tokens") for settings in (kept, *own))))
        return cast(ModelSettings, kept)

    def _remember_secrets(self, error: BaseException) -> None:
        """Find the credentials that the error may quote: in the clients, and in the request that failed."""
        secrets = [_attribute(model, path) for model in self._leaves for path in _KEY_ATTRIBUTES]
        for cause in causes_of(error):
            headers = _attribute(cause, "request.headers") or _attribute(cause, "response.request.headers") or {}
            secrets += [value.split(" ")[-1] for name, value in headers.items() if _SECRET_HEADER.search(name)]
        if isinstance(error, exceptions.ModelAPIError):
            secrets += _AWS_SESSION_TOKEN.findall(str(error.body))
        self._endpoint.remember_secrets(secret for secret in secrets if isinstance(secret, str))


class _WatchedStream:
    """A stream whose events put off the stall timeout, and whose reply has a finish reason if it is complete."""

    def __init__(
        self, stream: models.StreamedResponse, stall: asyncio.Timeout, timeout_s: float, falls_back: bool
    ) -> None:
        self._stream, self._stall, self._timeout_s, self._falls_back = stream, stall, timeout_s, falls_back

    async def __aiter__(self) -> AsyncIterator[messages.ModelResponseStreamEvent]:
        async for event in self._stream:
            self._stall.reschedule(asyncio.get_running_loop().time() + self._timeout_s)
            yield event

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def get(self) -> messages.ModelResponse:
        response = self._stream.get()
        # A provider's stream that gives no reason was cut off. Other streams, and whole replies, need not give one.
        if not any(base.__module__.startswith(_PROVIDER_MODULES) for base in type(self._stream).__mro__):
            response.provider_details = {"finish_reason": response.finish_reason or "stop"} | (
                response.provider_details or {}
            )
        if self._falls_back and response.usage.cost is None:
            # A FallbackModel has no listed price, but the model that answered may.
            with suppress(LookupError, ValueError):
                response.usage.cost = response.cost().total_price
        return response


def _layers_of(model: models.Model) -> Iterator[models.Model]:
    yield model
    if isinstance(model, WrapperModel):
        yield from _layers_of(model.wrapped)
    elif isinstance(model, FallbackModel):
        for candidate in model.models:
            yield from _layers_of(candidate)


def _can_stream(model: models.Model) -> bool:
    """A class that overrides only `request` cannot: streaming would fail, or would skip its code."""
    if isinstance(model, FunctionModel) and model.stream_function is None:
        return False
    defined = (vars(base).keys() & {"request", "request_stream"} for base in type(model).__mro__)
    return "request_stream" in next(filter(None, defined))


def _attribute(value: object, path: str) -> Any:
    # An httpx error raises RuntimeError for a request that it lacks.
    with suppress(AttributeError, RuntimeError):
        return attrgetter(path)(value)
    return None
