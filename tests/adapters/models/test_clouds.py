"""Bedrock, Vertex AI and Azure, against loopback stand-ins for their models and their token services."""

import asyncio
import hashlib
import hmac
import json
import os
import re
import socket
import sys
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import anyio.to_thread
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.core.models.server import NO_ANSWER, Answer, ScriptedServer, error, plain, stream
from tests.core.models.talk import KEY, QUESTION, Draft, ask, failure_of, following
from tests.core.models.wire import (
    ARGUMENTS,
    SIGNATURE,
    anthropic_frames,
    anthropic_reply,
    aws_event,
    chat_reply,
    google_reply,
    openai_reply,
)
from tests.support.rig import until
from tests.util.private_network import HOST, make_authority, proxy_to
from turnlog import ConfigError
from turnlog.adapters.models import create_models
from turnlog.app import read_config
from turnlog.core.errors import TurnFailure
from turnlog.core.models.messages import UserChatMessage

BEDROCK = "bedrock:global.anthropic.claude-sonnet-5-5"
MANTLE = "bedrock-mantle:openai.gpt-6.1-sol"
GEMINI = "google-cloud:gemini-3.8-flash"
VERTEX_CLAUDE = "google-cloud:claude-sonnet-5-5"
AZURE = "azure:gpt-6.2-sol"
AWS_SECRET = "made-up-secret-access-key"
METADATA_SWITCHES = ("AWS_EC2_METADATA_DISABLED", "AZURE_TOKEN_CREDENTIALS")


@pytest.fixture(autouse=True)
def _no_real_cloud(monkeypatch, tmp_path):
    """Hides the machine's own credentials, and fails a test that looks up any host but loopback."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_")) and name not in METADATA_SWITCHES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    look_up, refused = socket.getaddrinfo, []

    def loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            refused.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    yield
    assert not refused


def converse_reply(*pieces, think=False, call=False, reason="end_turn"):
    deltas = [(0, {"reasoningContent": part}) for part in ({"text": "Hm."}, {"signature": SIGNATURE}) if think]
    deltas += [(1, {"text": piece}) for piece in pieces]
    frames = [aws_event("messageStart", {"role": "assistant"})]
    frames += [aws_event("contentBlockDelta", {"contentBlockIndex": n, "delta": delta}) for n, delta in deltas]
    if call:
        start, delta = {"toolUse": {"toolUseId": "call_1", "name": "lookup"}}, {"input": "".join(ARGUMENTS)}
        frames.append(aws_event("contentBlockStart", {"contentBlockIndex": 2, "start": start}))
        frames.append(aws_event("contentBlockDelta", {"contentBlockIndex": 2, "delta": {"toolUse": delta}}))
    usage = {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 20, "totalTokens": 120}
    return [*frames, aws_event("messageStop", {"stopReason": reason}), aws_event("metadata", {"usage": usage})]


def aws_error(status, code, message):
    return plain({"message": message}, status, x_amzn_errortype=code)


def check_signature(seen, service):
    """Computes Signature Version 4 from what arrived."""
    form = r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, signature = re.fullmatch(form, seen.headers["authorization"]).groups()
    assert scope.endswith(f"/eu-west-1/{service}/aws4_request")
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(seen.raw_path), "", headers, names, hashlib.sha256(seen.raw_body).hexdigest()])
    text = f"AWS4-HMAC-SHA256\n{seen.headers['x-amz-date']}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    key = f"AWS4{AWS_SECRET}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    assert signature == key.hex()


class TokenService:
    """STS, Google's OAuth server and Entra ID in one. Its first token expires at once, and later ones in an hour."""

    def __init__(self):
        self.forms, self.status = [], 200
        self.server = RawTestServer(self._answer)

    async def _answer(self, request):
        self.forms.append(form := dict(await request.post()))
        if self.status != 200:
            return web.json_response({"error": "invalid_grant"}, status=self.status)
        token, lifetime_s = f"made-up-token-{len(self.forms)}", 0 if len(self.forms) == 1 else 3600
        if "RoleArn" not in form:
            return web.json_response({"access_token": token, "expires_in": lifetime_s, "token_type": "Bearer"})
        # botocore refuses credentials that have expired on arrival, and renews those with minutes left.
        expiry = datetime.now(UTC) + timedelta(seconds=lifetime_s or 120)
        fields = {"AccessKeyId": "ASIAMADEUP", "SecretAccessKey": AWS_SECRET, "SessionToken": token}
        xml = "".join(f"<{name}>{value}</{name}>" for name, value in (fields | {"Expiration": expiry}).items())
        for name in ("Credentials", f"{form['Action']}Result", f"{form['Action']}Response"):
            xml = f"<{name}>{xml}</{name}>"
        return web.Response(text=xml, content_type="text/xml")


@pytest.fixture(scope="module")
def private_key():
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return rsa.generate_private_key(65537, 2048).private_bytes(*encoding).decode()


@pytest.fixture
async def tokens(monkeypatch, tmp_path, private_key):
    """Gives the process a workload identity on each cloud. The token service has a private CA."""
    service, authority = TokenService(), make_authority(tmp_path)
    await service.server.start_server(ssl=authority.server_context)
    service.network, url = {"ca_file": str(authority.ca_file)}, f"https://127.0.0.1:{service.server.port}"
    (identity := tmp_path / "identity").write_text("made-up-assertion")
    account = {"type": "service_account", "project_id": "shop", "client_email": "a@shop.test", "token_uri": url}
    (account_file := tmp_path / "account.json").write_text(json.dumps(account | {"private_key": private_key}))
    variables = {
        "AWS_REGION": "eu-west-1",
        "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/agent",
        "AWS_WEB_IDENTITY_TOKEN_FILE": identity,
        "AWS_ENDPOINT_URL_STS": url,
        "AWS_CA_BUNDLE": authority.ca_file,
        "GOOGLE_APPLICATION_CREDENTIALS": account_file,
        "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
        "AZURE_AUTHORITY_HOST": url,
        "AZURE_TENANT_ID": "tenant",
        "AZURE_CLIENT_ID": "client",
        "AZURE_FEDERATED_TOKEN_FILE": identity,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    yield service
    await service.server.close()


@asynccontextmanager
async def model_at(name, url, network=None, environ=None, **settings):
    table = {"name": name, "provider_url": url, "max_attempts": 1, **settings}
    config = read_config({"model": table, "network": network or {}})
    async with aclosing(create_models(config, {**os.environ, "KEY": KEY, **(environ or {})})) as models:
        yield models.get(models.default)


def bedrock_at(url, name=BEDROCK, **settings):
    return model_at(name, url, region="eu-west-1", api_key_env="KEY", **settings)


@pytest.mark.parametrize(
    ("name", "reply", "path"),
    [
        (BEDROCK, converse_reply, "/model/global.anthropic.claude-sonnet-5-5/converse-stream"),
        (MANTLE, openai_reply, "/openai/v1/responses"),
        (GEMINI, google_reply, "/projects/shop/locations/global/publishers/google/models/gemini-3.8-flash:stream"),
        (VERTEX_CLAUDE, anthropic_reply, "/v1/projects/shop/locations/global/publishers/anthropic/models/claude-"),
        (AZURE, openai_reply, "/openai/v1/responses"),
    ],
)
async def test_a_conversation_goes_on_with_a_refreshed_token(server, tokens, name, reply, path):
    server.will(stream(reply(think=True, call=True)), stream(reply("It is ", "found.")))
    refusal = "made-up-token-2 may not use it"
    server.will(aws_error(403, "AccessDeniedException", refusal) if name == BEDROCK else error(401, refusal))
    async with model_at(name, server.url, tokens.network) as model:
        first = await ask(model)
        assert [(call.name, json.loads(call.arguments)) for call in first.calls] == [("lookup", {"key": "a"})]
        assert (first.usage.input_tokens, first.usage.cached_tokens, first.usage.output_tokens) == (100, 40, 20)
        assert first.usage.cost_nano_usd > 0
        assert (await model.limits()).context_window >= 1_000_000
        request = following(first).with_output_limit(5000)
        assert (await ask(model, request)).text == "It is found."
        failure = await failure_of(model)
        assert (failure.code, "[hidden] may not" in failure.message) == ("model_auth", True)

    assert path in server.requests[0].path
    assert SIGNATURE in json.dumps(server.requests[1].body)
    assert len(tokens.forms) == 2
    for seen, number in zip(server.requests, (1, 2, 2), strict=True):
        if name.startswith("bedrock"):
            check_signature(seen, name.partition(":")[0])
            assert seen.headers["x-amz-security-token"] == f"made-up-token-{number}"
        else:
            assert seen.headers["authorization"] == f"Bearer made-up-token-{number}"

    async with aclosing(create_models(read_config({"model": {"name": name}}), {}, offline=True)) as offline:
        assert offline.default.attachments == ("image", "pdf")
        assert await offline.get(offline.default).describe(request) == server.requests[1].body
    assert len(tokens.forms) == 2


@pytest.mark.parametrize(
    ("name", "settings", "reply", "path", "header"),
    [
        ("azure:DeepSeek-V4", {}, chat_reply, "/openai/v1/chat/completions", "authorization"),
        ("azure-responses:production", {}, openai_reply, "/openai/v1/responses", "authorization"),
        (BEDROCK, {"region": "eu-west-1"}, converse_reply, "/model/", "authorization"),
        (GEMINI, {}, google_reply, "/v1beta1/publishers/google/", "x-goog-api-key"),
        (GEMINI, {"project": "a", "region": "eu"}, google_reply, "/v1beta1/projects/a/locations/eu/", "x-goog-api-key"),
    ],
)
async def test_a_key_replaces_the_clouds_credentials(server, name, settings, reply, path, header):
    server.will(stream(reply("Hi")))
    extra_body = {"requestMetadata": {"team": "a"}}
    async with model_at(
        name, server.url, api_key_env="KEY", headers={"X-Team": "a"}, extra_body=extra_body, **settings
    ) as model:
        assert (await ask(model)).text == "Hi"
    [seen] = server.requests
    assert seen.path.startswith(path)
    assert (seen.headers[header].removeprefix("Bearer "), seen.headers["x-team"]) == (KEY, "a")
    assert seen.body["requestMetadata"] == {"team": "a"}
    assert "unused" not in str(seen.headers)


async def test_a_token_service_that_refuses_or_is_down_fails_the_attempt_unbilled(server, tokens):
    async with model_at(GEMINI, server.url, tokens.network) as model:
        tokens.status = 400
        with pytest.raises(TurnFailure, match="invalid_grant"):
            await model.prepare()
        refused = await failure_of(model)
        await tokens.server.close()
        down = await failure_of(model)
    assert (refused.code, refused.retry, refused.refused) == ("model_auth", False, True)
    assert (down.code, down.retry, down.refused) == ("model_unavailable", True, True)
    assert not server.requests


@pytest.mark.parametrize(
    ("table", "missing", "problem"),
    [
        ({"name": BEDROCK}, "boto3", r"model.name: .* pip install .*turnlog\[bedrock\]"),
        ({"name": BEDROCK}, None, "model.region: .* AWS_REGION"),
        ({"name": BEDROCK, "region": "evil.test/"}, None, "model.region: .* cannot use the region"),
        ({"name": BEDROCK, "region": "eu-west-1"}, None, "model.name: .* no AWS credentials"),
        ({"name": BEDROCK, "project": "a"}, None, "model.project: applies only to google-cloud"),
        ({"name": "vertex:gemini-3.8-flash"}, None, "Did you mean 'google-cloud'"),
        ({"name": GEMINI}, None, "model.name: .* no Google credentials"),
        ({"name": VERTEX_CLAUDE, "api_key_env": "KEY"}, None, "model.project: .* GOOGLE_CLOUD_PROJECT"),
        ({"name": AZURE}, None, "model.provider_url: .* AZURE_OPENAI_ENDPOINT"),
        ({"name": AZURE, "provider_url": "http://127.0.0.1:9"}, "azure.identity", r"API_KEY, or .*\[azure\]"),
    ],
)
def test_what_is_missing_is_named_at_the_start(monkeypatch, table, missing, problem):
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ConfigError, match=problem):
        create_models(read_config({"model": table}), {"KEY": KEY})


async def test_a_start_with_no_azure_token_warns_and_does_not_fail(server):
    async with aclosing(
        create_models(read_config({"model": {"name": AZURE, "provider_url": server.url}}), {})
    ) as models:
        assert "got no credentials" in (await models.warnings())[0]
        assert (await failure_of(models.get(models.default))).code == "model_auth"


def test_only_the_configuration_can_name_a_clouds_model():
    environ = {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:9/"}
    models = create_models(read_config({"profiles": {"a": {"model": AZURE}}}), environ)
    choice = models.choice(AZURE)
    assert models.get(choice).label == f"{AZURE} at 127.0.0.1:9"
    with pytest.raises(ValueError, match="the configuration must name it"):
        models.choice("azure:another")
    with pytest.raises(TurnFailure, match="no longer name it"):
        create_models(read_config({}), environ | {"OPENAI_API_KEY": KEY}).get(choice)


def claude_at(url, name, **settings):
    place = {"region": "eu-west-1"} if name == BEDROCK else {"project": "shop"}
    return model_at(name, url, api_key_env="KEY", **place, **settings)


@pytest.mark.filterwarnings("ignore:.*rejected a replayed thinking block")
@pytest.mark.parametrize("effort", [None, "none"])
@pytest.mark.parametrize(("name", "reply"), [(BEDROCK, converse_reply), (VERTEX_CLAUDE, anthropic_reply)])
async def test_claudes_thinking_goes_back_only_after_its_own_prefix(server, name, reply, effort):
    server.will(stream(reply("\n\n", think=True, call=True)))
    async with claude_at(server.url, name, effort=effort) as model:
        thread = following(await ask(model))
        said = (await model.describe(thread))["messages"][1]["content"]
        assert SIGNATURE in json.dumps(said)
        assert not any("text" in block for block in said)
        for change in ({"instructions": "Be long."}, {"tools": ()}):
            assert SIGNATURE not in json.dumps(await model.describe(replace(thread, **change)))

        refusal = "messages.1.content.0: Invalid `signature` in `thinking` block"
        server.will(aws_error(400, "ValidationException", refusal) if name == BEDROCK else error(400, refusal))
        server.will(stream(reply("Found.")))
        assert (await ask(model, thread)).text == "Found."
    assert SIGNATURE not in json.dumps(server.requests[-1].body)


async def test_bedrock_gets_no_thinking_that_is_bound_to_tools_which_it_leaves_out(server):
    server.will(stream(converse_reply("Hi", think=True)), stream(converse_reply(think=True, call=True)))
    async with bedrock_at(server.url) as model:
        for has_calls in (False, True):
            body = await model.describe(replace(following(await ask(model)), forbids_calls=True))
            assert ("toolConfig" in body, SIGNATURE in json.dumps(body)) == (has_calls, has_calls)


@pytest.mark.parametrize(
    ("name", "frames"),
    [
        (BEDROCK, converse_reply(reason="refusal")),
        (BEDROCK, converse_reply(call=True, reason="content_filtered")),
        (VERTEX_CLAUDE, anthropic_frames([], "refusal", {"input_tokens": 100, "output_tokens": 20})),
    ],
    ids=["bedrock", "bedrock-filter", "vertex"],
)
async def test_claudes_refusal_is_a_filtered_reply_and_no_text_is_blank(server, name, frames):
    server.will(stream(frames))
    async with claude_at(server.url, name) as model:
        reply = await ask(model, replace(QUESTION, messages=[UserChatMessage(" ")]))
    assert (reply.finish, reply.usage.input_tokens) == ("content_filter", 100)
    assert server.requests[0].body["messages"][0]["content"][0]["text"] == "(empty)"


async def test_bedrock_gets_cache_markers_options_and_a_tool_for_old_calls(server):
    guardrail = {"guardrailIdentifier": "g1", "guardrailVersion": "1"}
    extra_body = {"guardrailConfig": guardrail, "inferenceConfig": {"stopSequences": ["END"], "maxTokens": 9000}}
    server.will(stream(converse_reply(call=True)), stream(converse_reply("No.", reason="guardrail_intervened")))
    async with bedrock_at(server.url, effort="high", extra_body=extra_body) as model:
        reply = await ask(model, QUESTION.with_output_limit(5000))
        assert (await ask(model, replace(following(reply), tools=()))).finish == "content_filter"
    first, second = (seen.body for seen in server.requests)
    marked = first["system"], first["toolConfig"]["tools"], first["messages"][-1]["content"]
    assert all("cachePoint" in blocks[-1] for blocks in marked)
    assert first["guardrailConfig"] == guardrail
    assert first["inferenceConfig"] == {"stopSequences": ["END"], "maxTokens": 5000}
    assert first["additionalModelRequestFields"]["output_config"] == {"effort": "high"}
    assert [tool["toolSpec"]["name"] for tool in second["toolConfig"]["tools"]] == ["no_tool"]


async def test_bedrocks_failures_are_classified(server):
    begun = converse_reply("Hi")[:2]

    def broken(kind):
        return stream([*begun, aws_event(kind, {"message": "It broke"}, "exception")])

    cases = [
        (aws_error(429, "ThrottlingException", "Too many tokens"), "model_rate_limited", True),
        (aws_error(403, "ExpiredTokenException", "The security token is expired"), "model_auth", True),
        (aws_error(400, "ValidationException", "Input is too long for requested model."), "context_too_long", True),
        (aws_error(400, "ValidationException", "The provided model identifier is invalid."), "model_not_found", True),
        (broken("throttlingException"), "model_rate_limited", False),
        (broken("modelStreamErrorException"), "model_unavailable", False),
        (stream(begun), "model_unavailable", False),
        (stream(begun, then="drop"), "model_unavailable", False),
        (Answer(b"<html>A login page</html>"), "model_unavailable", False),
    ]
    async with bedrock_at(server.url) as model:
        for answer, code, refused in cases:
            server.will(answer)
            failure = await failure_of(model)
            assert (failure.code, failure.refused) == (code, refused), failure.message
            assert "ResponseMetadata" not in failure.message
    assert len(server.requests) == len(cases)


async def test_bedrocks_output_limit_is_lowered_to_the_models(server):
    refusal = "The maximum tokens you requested exceeds the model limit of 10000. Try again with a lower value."
    server.will(aws_error(400, "ValidationException", refusal), stream(converse_reply("Hi")))
    async with bedrock_at(server.url, "bedrock:us.amazon.nova-pro-v1:0") as model:
        assert (await ask(model, QUESTION.with_output_limit(16_384))).text == "Hi"
    assert server.requests[1].body["inferenceConfig"] == {"maxTokens": 10_000}


@pytest.mark.parametrize("has_begun", [False, True])
async def test_a_bedrock_request_that_stalls_or_is_cancelled_closes_its_connection(server, has_begun):
    silence = stream(converse_reply("Hi")[:2], then="hang") if has_begun else NO_ANSWER
    server.will(silence, silence)
    async with bedrock_at(server.url, stall_timeout_s=0.1) as model:
        assert "went silent" in (await failure_of(model)).message
        await server.client_left.wait()
    server.client_left.clear()
    async with bedrock_at(server.url) as model:
        asking = asyncio.create_task(ask(model, draft=(draft := Draft())))
        await (draft.begun.wait() if has_begun else until(lambda: len(server.requests) == 2))
        asking.cancel()
        await server.client_left.wait()
        assert (await asyncio.wait([asking]))[0].pop().cancelled()


async def test_waiting_bedrock_requests_leave_the_shared_threads_free(server):
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    server.will(NO_ANSWER, NO_ANSWER)
    async with bedrock_at(server.url) as model:
        asking = [asyncio.create_task(ask(model)) for _ in range(2)]
        await until(lambda: len(server.requests) == 2)
        assert await anyio.to_thread.run_sync(str, 1) == "1"
        for task in asking:
            task.cancel()
        await asyncio.wait(asking)
    assert anyio.to_thread.current_default_thread_limiter().total_tokens == 1


async def test_bedrock_is_reached_through_the_proxy_with_a_private_ca(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAMADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    authority, server = make_authority(tmp_path), ScriptedServer()
    await server.start(authority.server_context)
    server.will(stream(converse_reply("Hi")))
    name = "bedrock:arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
    async with proxy_to(server.port) as proxy:
        network, environ = {"ca_file": str(authority.ca_file)}, {"https_proxy": proxy.address, "no_proxy": ""}
        async with model_at(name, f"https://{HOST}", network, environ, region="eu-west-1") as model:
            assert (await ask(model)).text == "Hi"
    await server.close()
    assert proxy.heads[0].startswith(f"CONNECT {HOST}:443")
    check_signature(server.requests[0], "bedrock")
