import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.util.private_network import HOST, make_authority, proxy_to
from turnlog.util.errors import ConfigError
from turnlog.util.http_session import open_session
from turnlog.util.network import ssl_context


@pytest.fixture
def authority(tmp_path):
    return make_authority(tmp_path)


@asynccontextmanager
async def echoing_headers(tls=None):
    async def echo(request):
        return web.json_response(dict(request.headers), headers={"set-cookie": "a=b"})

    server = RawTestServer(echo)
    await server.start_server(ssl=tls)
    yield server.port
    await server.close()


async def test_a_private_ca_is_trusted_only_when_it_is_named(authority):
    async with echoing_headers(authority.server_context) as port:
        async with open_session(authority.ca_file, {}) as session, session.get(f"https://127.0.0.1:{port}") as answer:
            assert answer.status == 200
        async with open_session(None, {}) as session:
            with pytest.raises(aiohttp.ClientConnectorCertificateError):
                await session.get(f"https://127.0.0.1:{port}")


def test_the_ca_file_adds_to_the_systems_trust(authority):
    system = ssl.create_default_context().cert_store_stats()["x509_ca"]
    assert ssl_context(authority.ca_file).cert_store_stats()["x509_ca"] == system + 1


@pytest.mark.parametrize("use", [ssl_context, open_session])
def test_a_bad_ca_file(tmp_path, use):
    with pytest.raises(ConfigError, match=r"ca\.pem: cannot be read"):
        use(tmp_path / "ca.pem")
    (tmp_path / "ca.pem").write_text("not a certificate")
    with pytest.raises(ConfigError, match="holds no certificate"):
        use(tmp_path / "ca.pem")


async def test_https_is_tunnelled_and_each_side_sees_only_its_own_credentials(authority):
    async with echoing_headers(authority.server_context) as port, proxy_to(port) as proxy:
        environ = {"HTTPS_PROXY": f"http://me:pw@{proxy.address}"}
        async with open_session(authority.ca_file, environ) as session:
            answer = await session.get(f"https://{HOST}/", headers={"Authorization": "Bearer key"})
            seen = await answer.json()
    assert proxy.heads[0].startswith(f"CONNECT {HOST}:443 ")
    assert "Proxy-Authorization: Basic bWU6cHc=" in proxy.heads[0]
    assert "Bearer" not in proxy.heads[0]
    assert seen["Authorization"] == "Bearer key"
    assert "Proxy-Authorization" not in seen


async def test_http_is_forwarded_but_not_to_loopback():
    async with echoing_headers() as port, proxy_to(port) as proxy:
        async with open_session(None, {"HTTP_PROXY": proxy.address}) as session:
            await (await session.get(f"http://127.0.0.1:{port}/")).read()
            assert proxy.heads == []
            await (await session.get(f"http://{HOST}/path")).read()
        assert proxy.heads[0].startswith(f"GET http://{HOST}/path ")


async def test_cookies_are_not_kept():
    async with echoing_headers() as port, open_session(None, {}) as session:
        for _ in range(2):
            assert "Cookie" not in await (await session.get(f"http://localhost:{port}/")).json()
