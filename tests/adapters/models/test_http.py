"""The compatible adapter's HTTP behavior, against a server that sends given bytes, on asyncio and on uvloop."""

import asyncio
import gzip
import json
import zlib
from base64 import b64encode
from contextlib import aclosing, asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
import uvloop

from tests.core.models.talk import ask, failure_of
from tests.support.rig import until
from tests.util.private_network import HOST, make_authority, proxy_to
from turnlog.adapters.models import create_models
from turnlog.app import read_config
from turnlog.util import http_session
from turnlog.util.units import MIB

BODY = json.dumps({"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]}).encode()
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CLOSE = None


def response(body=BODY, headers=b""):
    return OK + headers + b"content-length: %d\r\n\r\n%b" % (len(body), body)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@asynccontextmanager
async def serving(*pieces, ssl=None):
    """Responds to each request with these pieces."""
    seen = SimpleNamespace(heads=[], writers=[], closed=0)

    async def serve(reader, writer):
        seen.writers.append(writer)
        with suppress(OSError, EOFError):
            while True:
                seen.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                await reader.readexactly(int(head.lower().partition("content-length:")[2].split()[0]))
                for piece in pieces:
                    writer.close() if piece is CLOSE else writer.write(piece)
                    await asyncio.sleep(0)
        seen.closed += 1
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=ssl) as server:
        seen.port = server.sockets[0].getsockname()[1]
        seen.url = f"http{'s' if ssl else ''}://127.0.0.1:{seen.port}"
        try:
            yield seen
        finally:
            for writer in seen.writers:
                writer.close()


@asynccontextmanager
async def model_at(url, ca_file=None, environ=None, **settings):
    model = {"name": "m", "base_url": url, "input_usd_per_mtok": 0, "output_usd_per_mtok": 0, **settings}
    config = read_config({"model": model, "network": {"ca_file": str(ca_file)} if ca_file else {}})
    async with aclosing(create_models(config, environ or {})) as models:
        yield models.get(models.default)


@pytest.mark.parametrize(
    ("pieces", "connections"),
    [
        ([response()], 1),
        ([bytes([byte]) for byte in CHUNKED + b"%x;x=y\r\n%b\r\n0\r\ntrailer: 1\r\n\r\n" % (len(BODY), BODY)], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\n\r\n", response()], 1),
        ([response().replace(b"\r\n", b"\n")], 1),
        ([response(headers=b"set-cookie: a=%b\r\n" % (b"x" * 20_000))], 1),
        ([response(gzip.compress(BODY), b"content-encoding: gzip\r\n")], 1),
        ([response(zlib.compress(BODY), b"content-encoding: deflate\r\n")], 1),
        ([b"HTTP/1.0 200 OK\r\n\r\n", BODY, CLOSE], 2),
        ([response(headers=b"connection: close\r\n")], 2),
        ([response() + response(BODY.replace(b"hello", b"stray"))], 2),
    ],
    ids=range(10),
)
def test_any_framing_is_read_and_only_a_clean_connection_is_reused(run, pieces, connections):
    async def twice():
        async with serving(*pieces) as server, model_at(server.url) as model:
            return [(await ask(model)).text for _ in range(2)], len(server.writers)

    assert run(twice()) == (["hello", "hello"], connections)


@pytest.mark.parametrize(
    "pieces",
    [
        [CLOSE],
        [response()[:-1], CLOSE],
        [CHUNKED + b"%x\r\n%b\r\n" % (len(BODY), BODY), CLOSE],
        [b"SSH-2.0-OpenSSH\r\n"],
        [CHUNKED + b"zz\r\n"],
        [OK + b"endless: " + b"x" * MIB],
        [CHUNKED + b"0\r\nendless: " + b"x" * MIB],
        [response(headers=b"content-encoding: gzip\r\n")],
    ],
    ids=range(8),
)
def test_a_broken_response_is_a_retryable_failure_that_may_be_billed(run, pieces):
    async def once():
        async with serving(*pieces) as server, model_at(server.url, stall_timeout_s=10) as model:
            failure = await failure_of(model)
            await until(lambda: server.closed)
            return failure.code, failure.retry, failure.refused, "stall_timeout_s" in failure.message

    assert run(once()) == ("model_unavailable", True, False, False)


async def test_the_size_limit_counts_decompressed_bytes():
    bomb = response(gzip.compress(b"{" + bytes(65 * MIB), 1), b"content-encoding: gzip\r\n")
    async with serving(bomb) as server, model_at(server.url) as model:
        assert "more than 64 MiB" in (await failure_of(model)).message


async def test_an_unread_body_stays_in_the_server():
    async with serving(response(bytes(32 * MIB))) as server, http_session.open_session(None, {}) as session:
        unread = await session.post(server.url, data=b"{}")
        for _ in range(1000):
            await asyncio.sleep(0)
        assert server.writers[0].transport.get_write_buffer_size() > 16 * MIB
        assert len(await unread.read()) == 32 * MIB


async def test_an_idle_connection_that_the_server_closed_is_not_reused():
    async with serving(response()) as server, model_at(server.url) as model:
        await ask(model)
        server.writers[0].close()
        await until(lambda: server.closed)
        assert ((await ask(model)).text, len(server.writers)) == ("hello", 2)


async def test_the_url_is_escaped_and_its_credentials_become_a_header():
    async with serving(response()) as server:
        async with model_at(f"http://me:p%40%E2%82%AC@127.0.0.1:{server.port}/é?v=1") as model:
            await ask(model)
        assert server.heads[0].startswith("POST /%C3%A9/chat/completions?v=1 HTTP/1.1")
        assert f"Basic {b64encode('me:p@€'.encode()).decode()}" in server.heads[0]


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_is_used_and_never_sees_the_key_of_an_https_server(run, tmp_path, scheme, proxy_scheme):
    authority = make_authority(tmp_path)
    tls = {"http": None, "https": authority.server_context}

    async def twice():
        async with (
            serving(response(), ssl=tls[scheme]) as server,
            proxy_to(server.port, ssl=tls[proxy_scheme]) as proxy,
        ):
            environ = {f"{scheme}_proxy": f"{proxy_scheme}://me:p%E2%82%AC@{proxy.address}", "KEY": "secret"}
            async with model_at(f"{scheme}://{HOST}/v1", authority.ca_file, environ, api_key_env="KEY") as model:
                assert [(await ask(model)).text for _ in range(2)] == ["hello"] * 2
            return proxy.heads, server.heads[0]

    (to_proxy,), to_server = run(twice())
    assert f"Proxy-Authorization: Basic {b64encode('me:p€'.encode()).decode()}" in to_proxy
    if scheme == "https":
        assert to_proxy.startswith(f"CONNECT {HOST}:443 ")
        assert ("secret" in to_proxy, "proxy-" in to_server.lower()) == (False, False)
    else:
        assert to_proxy.startswith(f"POST http://{HOST}/v1/chat/completions ")


@pytest.mark.parametrize(("host", "trusts_ca"), [("127.0.0.1", False), ("localhost", True)])
def test_a_certificate_of_an_unknown_ca_or_another_host_is_refused(run, tmp_path, host, trusts_ca):
    authority = make_authority(tmp_path)

    async def once():
        async with (
            serving(response(), ssl=authority.server_context) as server,
            model_at(f"https://{host}:{server.port}", authority.ca_file if trusts_ca else None) as model,
        ):
            failure = await failure_of(model)
            return "not trusted" in failure.message, failure.refused, server.heads

    assert run(once()) == (True, True, [])


async def test_connecting_has_its_own_timeout_and_is_not_billed(monkeypatch):
    monkeypatch.setattr(http_session, "CONNECT_TIMEOUT_S", 0.3)
    async with serving() as server, model_at(f"https://127.0.0.1:{server.port}", stall_timeout_s=0.05) as model:
        failure = await failure_of(model)
        assert ("connecting timed out" in failure.message, failure.refused) == (True, True)
        await until(lambda: server.closed == len(server.writers))


async def test_the_handshake_offers_only_http_1_1(tmp_path):
    authority = make_authority(tmp_path)
    authority.server_context.set_alpn_protocols(["h2", "http/1.1"])
    async with serving(response(), ssl=authority.server_context) as server:
        async with model_at(server.url, authority.ca_file) as model:
            await ask(model)
            assert server.writers[0].get_extra_info("ssl_object").selected_alpn_protocol() == "http/1.1"
        assert len(server.heads) == 1
