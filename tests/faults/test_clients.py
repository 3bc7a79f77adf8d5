"""A client that stalls is disconnected, and other clients are not affected."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

from tests.support.rig import until

POST = "POST /v1/threads/t/turns HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {}\r\n"
HEALTH = "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


async def exchange(server, *pieces, then=None):
    """Returns all that the server sends until it closes the connection. `then` is sent repeatedly."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    received = bytearray()

    async def listen():
        with suppress(ConnectionError):
            while more := await reader.read(65536):
                received.extend(more)

    listening, pending = asyncio.create_task(listen()), list(pieces)
    while not listening.done():
        if piece := pending.pop(0) if pending else then:
            writer.write(piece.encode())
        await asyncio.wait([listening], timeout=0.2)
    writer.close()
    return received.decode()


def count_sockets(server):
    count = 0
    for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            count += str(descriptor.readlink()).startswith("socket:")
    return count


async def test_stalled_clients_are_dropped(prefixed_server):
    server = prefixed_server("[limits]\nstalled_reader_s = 2\nmessage_bytes = 12_000_000")
    server.prefix = ["prlimit", "--nofile=100:1000"]
    await server.start()
    authorization = f"Authorization: Bearer {server.token}\r\n"
    status, file = await server.http("POST", "/v1/attachments?name=a.txt", b"text\n" * 2_400_000)
    assert status == 201, file
    await server.run("hi", "before")
    baseline = count_sockets(server)

    with socket.socket() as non_reader:
        non_reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        non_reader.connect(("127.0.0.1", server.port))
        non_reader.sendall(
            f"GET /v1/attachments/{file['attachment_id']} HTTP/1.1\r\nHost: x\r\n{authorization}\r\n".encode()
        )
        idle = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(150)]
        assert (await server.run("hi", "meanwhile")).answer == "ok"

        body = '{"text": "' + "x" * 100_000 + '"}'
        slow = [body[start : start + 5000] for start in range(0, len(body), 5000)]
        *stalled, refused, blank, endless, steady = await asyncio.gather(
            exchange(server, "GET /hea"),
            exchange(server, "GET /healthz HTTP/1.1\r\nX: ", then="x"),
            exchange(server, HEALTH + "GET /hea"),
            exchange(server, POST.format(1000) + authorization + '\r\n{"text": "'),
            exchange(server, POST.format(1000) + authorization + '\r\n{"text": "', then="x"),
            exchange(server, POST.format(1000) + "\r\n", then="x"),
            exchange(server, HEALTH, then="\r\n"),
            exchange(server, "GET /healthz HTTP/1.1\r\nX: ", then="x" * 40_000),
            exchange(server, POST.format(len(body)) + authorization + "Connection: close\r\n\r\n", *slow),
        )
        assert all("HTTP/1.1 408" in received and "limits.stalled_reader_s" in received for received in stalled), (
            stalled
        )
        assert [received.count("HTTP/1.1") for received in (refused, blank)] == [1, 1]
        assert [received[9:12] for received in (refused, blank, endless, steady)] == ["401", "200", "431", "201"]
        for reader, writer in idle:
            assert await reader.read() == b""
            writer.close()
        await until(lambda: count_sockets(server) <= baseline)
    assert (await server.log()).types.count("user_message") == 1
    assert "Traceback" not in server.output
