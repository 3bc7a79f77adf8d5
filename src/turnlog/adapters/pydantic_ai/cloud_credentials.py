"""Finds a cloud model's address, region, project and credentials, and signs its requests.

Each cloud's own SDK finds and refreshes the credentials. A refresh blocks, so it runs in a thread.

The server does not start if an extra, a region, a project or the credentials are missing. Refused credentials only give
a warning at the start, as do missing ones on Azure: `turnlog doctor` finds both. Requests for tokens follow the SDK's
own rules for proxies. For AWS they trust `AWS_CA_BUNDLE`, not `network.ca_file`.
"""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from turnlog.core.config.settings import Config
from turnlog.core.models.endpoints import ModelEndpoint
from turnlog.core.models.errors import AttemptFailed, FailureKind
from turnlog.core.models.selection import ModelTable
from turnlog.util.errors import ConfigError, causes_of, describe_extra
from turnlog.util.json_text import one_line
from turnlog.util.network import CONNECT_TIMEOUT_S, is_http_url, ssl_context

if TYPE_CHECKING:
    import requests

_CREDENTIALS_REFUSED = FailureKind(
    "model_auth", "got no credentials from its cloud", "Sign in, renew them, or set a key."
)
_TOKEN_SERVICE_DOWN = FailureKind(
    "model_unavailable", "could not refresh its credentials", "Check the way to the cloud's token service.", retry=True
)
# A region becomes part of a host name, and a project part of a path.
_REGION = re.compile(r"[a-z0-9-]+")
_PROJECT = re.compile(r"[a-z0-9][a-z0-9.:-]*")
_AZURE_SOVEREIGN_DOMAINS = ("azure.us", "azure.cn")
_MAX_DETAIL_CHARS = 500

_Sign = Callable[[str, str, bytes], dict[str, str]]

# It logs each failure that it also raises, and with no handler Python would print that beside our message.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


class _ThreadSigner:
    """Signs in one thread of its own, so that concurrent requests share a refresh and hold no other thread."""

    def __init__(self, sign: _Sign, endpoint: ModelEndpoint) -> None:
        self._sign, self._endpoint = sign, endpoint
        self._thread = ThreadPoolExecutor(1, "cloud-credentials")

    async def __call__(self, method: str, url: str, body: bytes) -> Mapping[str, str]:
        try:
            async with asyncio.timeout(self._endpoint.stall_timeout_s):
                headers = await asyncio.wrap_future(self._thread.submit(self._sign, method, url, body))
        except Exception as error:  # Each source of credentials has errors of its own.
            kind = _TOKEN_SERVICE_DOWN if any(map(_is_transient, causes_of(error))) else _CREDENTIALS_REFUSED
            raise AttemptFailed(kind, str(error) or "it timed out", refused=True) from None
        tokens = headers.get("x-amz-security-token", ""), headers["authorization"].partition("Bearer ")[2]
        self._endpoint.remember_secrets(tokens)
        return headers


class _BadSetting(Exception):
    """Its arguments are a key of the model's table, and what is wrong."""


def connect_cloud(config: Config, table: ModelTable, endpoint: ModelEndpoint) -> ModelEndpoint:
    """Raises ConfigError. An SDK that finds no credentials on the machine may ask its cloud's metadata service."""
    connect = _azure if table.name.startswith("azure") else _aws if table.name.startswith("bedrock") else _google
    try:
        return connect(table, endpoint)
    except _BadSetting as bad:
        key, problem = bad.args
    except Exception as error:  # Such as a profile that does not exist, or a file that cannot be read.
        key, problem = "name", f"cannot load its credentials: {_describe(error, endpoint)}"
    raise ConfigError(config.where(f"{table.path}.{key}"), f"{table.name} {problem}")


def _aws(table: ModelTable, endpoint: ModelEndpoint) -> ModelEndpoint:
    _require("boto3", "bedrock")
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.session import Session

    session = Session()
    region = table.settings.region or endpoint.environ.get("AWS_REGION") or session.get_config_variable("region")
    endpoint = replace(endpoint, region=_checked("region", region, _REGION, "AWS_REGION"))
    if _has_key(endpoint):
        return endpoint
    # STS, which issues a role's credentials, is asked in the same region.
    session.set_config_variable("region", region)
    if (credentials := session.get_credentials()) is None:
        raise _BadSetting(
            "name", "found no AWS credentials. Set AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK, or use a role"
        )

    def sign(method: str, url: str, body: bytes) -> dict[str, str]:
        request = AWSRequest(method, url, data=body)
        SigV4Auth(credentials.get_frozen_credentials(), table.cloud, region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    return _with_signer(endpoint, sign)


def _google(table: ModelTable, endpoint: ModelEndpoint) -> ModelEndpoint:
    _require("google.auth.transport.requests", "vertex")
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError
    from google.auth.transport.requests import Request

    region = table.settings.region or endpoint.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
    project = table.settings.project or endpoint.environ.get("GOOGLE_CLOUD_PROJECT")
    endpoint = replace(endpoint, region=_checked("region", region, _REGION, "GOOGLE_CLOUD_LOCATION"))
    if endpoint.key and not project and region == "global" and ":claude" not in table.name:
        # Express mode, in which the key stands for the project.
        return endpoint
    if not _has_key(endpoint):
        request = Request(_token_session(endpoint))
        try:
            credentials: Any
            credentials, own_project = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"], request)
        except DefaultCredentialsError as error:
            advice = "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
            raise _BadSetting("name", f"found no Google credentials. {advice} ({_describe(error, endpoint)})") from None

        def sign(method: str, url: str, body: bytes) -> dict[str, str]:
            if not credentials.valid:
                credentials.refresh(partial(request, timeout=CONNECT_TIMEOUT_S))
            headers: dict[str, str] = {}
            credentials.apply(headers)
            return headers

        endpoint, project = _with_signer(endpoint, sign), project or own_project
    return replace(endpoint, project=_checked("project", project, _PROJECT, "GOOGLE_CLOUD_PROJECT"))


def _azure(table: ModelTable, endpoint: ModelEndpoint) -> ModelEndpoint:
    url = endpoint.url or endpoint.environ.get("AZURE_OPENAI_ENDPOINT", "").strip().rstrip("/")
    if not is_http_url(url):
        raise _BadSetting("provider_url", "needs its resource's address. Set this, or AZURE_OPENAI_ENDPOINT")
    endpoint = replace(endpoint, url=url)
    if _has_key(endpoint):
        return endpoint
    _require("azure.identity", "azure", "AZURE_OPENAI_API_KEY, or for Entra ID ")
    from azure.core.pipeline.transport import RequestsTransport
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    host = urlsplit(url).hostname or ""
    domain = next((domain for domain in _AZURE_SOVEREIGN_DOMAINS if host.endswith(f".{domain}")), "azure.com")
    timeouts = {"connection_timeout": CONNECT_TIMEOUT_S, "read_timeout": CONNECT_TIMEOUT_S}
    transport = RequestsTransport(session=_token_session(endpoint), session_owner=False, **timeouts)
    credential = DefaultAzureCredential(transport=transport)
    token = get_bearer_token_provider(credential, f"https://cognitiveservices.{domain}/.default")
    # Only a token shows that there is an identity. None is fetched here, since an outage would then fail the start.
    return _with_signer(endpoint, lambda *_: {"authorization": f"Bearer {token()}"})


def _require(module: str, extra: str, alternative: str = "") -> None:
    try:
        import_module(module)
    except ImportError:
        raise _BadSetting("name", f"needs {alternative}{describe_extra(extra)}") from None


def _checked(key: str, value: str | None, pattern: re.Pattern[str], variable: str) -> str:
    if not value:
        raise _BadSetting(key, f"needs a {key}. Set this, or {variable}")
    if not pattern.fullmatch(value):
        raise _BadSetting(key, f"cannot use the {key} {value!r}. Give its id, in lower case")
    return value


def _has_key(endpoint: ModelEndpoint) -> bool:
    return bool(endpoint.key or endpoint.headers.keys() & {"authorization", "api-key"})


def _with_signer(endpoint: ModelEndpoint, sign: _Sign) -> ModelEndpoint:
    return replace(endpoint, sign=_ThreadSigner(sign, endpoint))


def _token_session(endpoint: ModelEndpoint) -> "requests.Session":
    """An HTTP session for a token service, which trusts `network.ca_file` too."""
    import requests
    from requests.adapters import HTTPAdapter

    session = requests.Session()
    if endpoint.ca_file:
        trust = ssl_context(endpoint.ca_file)

        class TrustingAdapter(HTTPAdapter):
            def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
                host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
                return host, {**pool, "ssl_context": trust}

        session.mount("https://", TrustingAdapter())
    return session


def _is_transient(error: BaseException) -> bool:
    """Whether it is a network error, or an outage as Google's, Azure's or AWS's SDK reports one."""
    response = getattr(error, "response", None)
    aws_status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    status = aws_status or getattr(error, "status_code", None) or 0
    return isinstance(error, OSError) or getattr(error, "retryable", False) or status == 429 or status >= 500


def _describe(error: Exception, endpoint: ModelEndpoint) -> str:
    return one_line(endpoint.mask(str(error)), _MAX_DETAIL_CHARS)
