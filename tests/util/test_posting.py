"""Against a server that sends given bytes, on both kinds of event loop that the program can run on."""

import asyncio
import gzip
import zlib
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
import uvloop

from tests.support.rig import until
from tests.util.private_network import HOST, make_authority, proxy_to
from turnlog.util import posting
from turnlog.util.answers import MAX_INFLATED_AT_ONCE
from turnlog.util.posting import ConnectingTimedOut, NotConnected, Poster
from turnlog.util.units import MIB

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"content-length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CLOSE = None


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@asynccontextmanager
async def sending(*pieces, ssl=None):
    """Answers each request with these pieces."""
    seen = SimpleNamespace(heads=[], writers=[], closed=0)

    async def serve(reader, writer):
        seen.writers.append(writer)
        with suppress(OSError, EOFError):
            while True:
                seen.heads.append((await reader.readuntil(b"{}")).decode())
                for piece in pieces:
                    writer.close() if piece is CLOSE else writer.write(piece)
                    await asyncio.sleep(0)
        seen.closed += 1
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=ssl) as server:
        seen.port = server.sockets[0].getsockname()[1]
        seen.poster = Poster(f"http://127.0.0.1:{seen.port}", {}, None, {})
        yield seen
        seen.poster.close()
        for writer in seen.writers:
            writer.close()


async def pieces_from(poster):
    connection = await poster.connection()
    try:
        answer, pieces = connection.send(poster.request(b"{}")), []
        await answer.head()
        while piece := await answer.read():
            pieces.append(piece)
        return pieces
    finally:
        poster.release(connection)


async def post(poster):
    return b"".join(await pieces_from(poster))


def encoded(name, body):
    return OK + b"content-encoding: %b\r\ncontent-length: %d\r\n\r\n%b" % (name, len(body), body)


@pytest.mark.parametrize(
    ("pieces", "connections"),
    [
        ([HELLO], 1),
        ([bytes([byte]) for byte in CHUNKED + b"2;x=y\r\nhe\r\n3 \r\nllo\r\n0\r\ntrailer: 1\r\n\r\n"], 1),
        ([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\ncontent-encoding: gzip\r\n\r\n", HELLO], 1),
        ([b"HTTP/1.1 200 OK\ncontent-length: 5\n\nhello"], 1),
        ([encoded(b"gzip", gzip.compress(b"hello"))], 1),
        ([encoded(b"deflate", zlib.compress(b"hello"))], 1),
        ([b"HTTP/1.0 200 OK\r\n\r\nhel", b"lo", CLOSE], 2),
        ([OK + b"connection: close\r\ncontent-length: 5\r\n\r\nhello"], 2),
        ([HELLO + HELLO.replace(b"hello", b"stray")], 2),
    ],
)
def test_a_body_is_read_in_any_framing_and_only_a_clean_connection_is_kept(run, pieces, connections):
    async def twice():
        async with sending(*pieces) as server:
            return [await post(server.poster), await post(server.poster)], len(server.writers)

    assert run(twice()) == ([b"hello", b"hello"], connections)


@pytest.mark.parametrize(
    ("pieces", "cause"),
    [
        ([CLOSE], "closed the connection"),
        ([HELLO[:-1], CLOSE], "closed the connection"),
        ([CHUNKED + b"5\r\nhello\r\n", CLOSE], "closed the connection"),
        ([b"SSH-2.0-OpenSSH\r\n"], "not valid HTTP"),
        ([CHUNKED + b"zz\r\n"], "not valid HTTP"),
        ([b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n"], "not valid HTTP"),
        ([OK + b"endless: " + b"x" * MIB], "too large"),
        ([CHUNKED + b"0\r\nendless: " + b"x" * MIB], "too large"),
        ([OK + b"content-encoding: gzip\r\n\r\nhello"], "cannot be decompressed"),
    ],
)
def test_a_broken_answer_never_passes_for_a_whole_one(run, pieces, cause):
    async def once():
        async with sending(*pieces) as server:
            with pytest.raises(ConnectionError, match=cause):
                await post(server.poster)
            await until(lambda: server.closed)

    run(once())


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_large_body_waits_in_the_server_until_it_is_read(run, tmp_path, scheme):
    authority, size = make_authority(tmp_path), 32 * MIB

    async def slowly():
        large = OK + b"content-length: %d\r\n\r\n" % size + bytes(size)
        async with sending(large, ssl=authority.server_context if scheme == "https" else None) as server:
            server.poster = Poster(f"{scheme}://127.0.0.1:{server.port}", {}, authority.ca_file, {})
            connection = await server.poster.connection()
            answer, sizes = connection.send(server.poster.request(b"{}")), []
            for _ in range(1000):
                await asyncio.sleep(0)
            while piece := await answer.read():
                sizes.append(len(piece))
            server.poster.release(connection)
            return sum(sizes), max(sizes) <= MIB, len(await post(server.poster)), len(server.writers)

    assert run(slowly()) == (size, True, size, 1)


async def test_a_body_that_inflates_a_thousandfold_comes_a_piece_at_a_time():
    async with sending(encoded(b"gzip", gzip.compress(bytes(20 * MIB + 1)))) as server:
        sizes = [len(piece) for piece in await pieces_from(server.poster)]
    assert (sum(sizes), max(sizes)) == (20 * MIB + 1, MAX_INFLATED_AT_ONCE)


@pytest.mark.parametrize("meanwhile", [lambda writer: writer.close(), lambda writer: writer.write(HELLO)])
async def test_a_kept_connection_that_the_server_closed_or_wrote_to_is_not_used(meanwhile):
    async with sending(HELLO) as server:
        await post(server.poster)
        (kept,) = server.poster._idle
        meanwhile(server.writers[0])
        await until(lambda: not kept.is_free)
        assert (await post(server.poster), len(server.writers)) == (b"hello", 2)


async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(posting, "KEPT_IDLE_S", 0)
    async with sending(HELLO) as server:
        await post(server.poster)
        assert await until(lambda: server.closed) == 1


async def test_an_address_stays_an_address_and_its_user_becomes_a_header():
    async with sending(HELLO) as server:
        server.poster = Poster(f"http://me:p%40w@localhost:{server.port}/a b/é?v=1", {"x-team": "a"}, None, {})
        await post(server.poster)
    assert server.heads[0].split("\r\n") == [
        "POST /a%20b/%C3%A9?v=1 HTTP/1.1",
        f"host: localhost:{server.port}",
        "authorization: Basic bWU6cEB3",
        "x-team: a",
        "content-length: 2",
        "",
        "{}",
    ]


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_through_a_proxy_which_learns_no_key_of_a_secure_server(run, tmp_path, scheme, proxy_scheme):
    authority = make_authority(tmp_path)
    tls = {"http": None, "https": authority.server_context}

    async def twice():
        async with sending(HELLO, ssl=tls[scheme]) as server, proxy_to(server.port, ssl=tls[proxy_scheme]) as proxy:
            environ = {f"{scheme}_proxy": f"{proxy_scheme}://me:pw@{proxy.address}"}
            server.poster = Poster(f"{scheme}://{HOST}/v1", {"authorization": "key"}, authority.ca_file, environ)
            assert [await post(server.poster), await post(server.poster)] == [b"hello"] * 2
            return proxy.heads, server.heads[0]

    (to_proxy,), to_server = run(twice())
    assert "proxy-authorization: Basic bWU6cHc=" in to_proxy
    if scheme == "https":
        assert to_proxy.startswith(f"CONNECT {HOST}:443 ")
        assert ("key" in to_proxy, "proxy-" in to_server) == (False, False)
    else:
        assert to_proxy.startswith(f"POST http://{HOST}/v1 ")


@pytest.mark.parametrize(("host", "is_named"), [("127.0.0.1", False), ("localhost", True)])
def test_a_certificate_of_an_unknown_authority_or_another_host_is_refused(run, tmp_path, host, is_named):
    authority = make_authority(tmp_path)

    async def once():
        async with sending(HELLO, ssl=authority.server_context) as server:
            poster = Poster(f"https://{host}:{server.port}", {}, authority.ca_file if is_named else None, {})
            with pytest.raises(NotConnected, match="CERTIFICATE_VERIFY_FAILED"):
                await post(poster)
            return server.heads

    assert run(once()) == []


async def test_a_handshake_that_gets_no_answer_times_out_and_leaves_nothing_open(monkeypatch):
    monkeypatch.setattr(posting, "CONNECT_TIMEOUT_S", 0.05)
    async with sending() as server:
        with pytest.raises(ConnectingTimedOut):
            await post(Poster(f"https://127.0.0.1:{server.port}", {}, None, {}))
        await until(lambda: server.closed == len(server.writers))


def test_a_server_that_speaks_before_the_handshake_was_sent_nothing(run, caplog):
    def greet(_, writer):
        writer.write(b"SSH-2.0-OpenSSH\r\n")
        writer.close()

    async def once():
        async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
            with pytest.raises(NotConnected):
                await post(Poster(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", {}, None, {}))

    run(once())
    assert not caplog.text


async def test_the_handshake_names_the_protocol(tmp_path):
    authority = make_authority(tmp_path)
    authority.server_context.set_alpn_protocols(["h2", "http/1.1"])
    async with sending(HELLO, ssl=authority.server_context) as server:
        server.poster = Poster(f"https://127.0.0.1:{server.port}", {}, authority.ca_file, {})
        await post(server.poster)
        assert server.writers[0].get_extra_info("ssl_object").selected_alpn_protocol() == "http/1.1"
