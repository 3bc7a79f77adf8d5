"""Each limit rejects its input without processing it. The server has less memory than processing would need."""

import asyncio
import gzip
import json
import re
import resource
import struct
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.core.models.wire import DONE, call_entry, chunk
from tests.features.notifications.receiver import SECRET
from tests.features.skills.samples import zipped
from turnlog.testing import call, script

MIB = 2**20
# Added to the idle server's memory use.
HEADROOM_BYTES = 170 * MIB

TOOLS = """
    from turnlog import tool

    @tool(effect="read")
    async def look(value: list | int = 0) -> str:
        return "x" * 100_000
"""
ENDLESS = {
    "line": (b"data: ", b"x" * MIB, "an event is larger than"),
    "comments": (b"", (b": " + b"x" * 1020 + b"\n\n") * 1024, "more than 64 MiB"),
    "document": (b'{"choices": "', b"x" * MIB, "more than 64 MiB"),
    "calls": (b"", chunk({"tool_calls": [call_entry(n, f"c{n}", f"f{n}", "{}") for n in range(1100)]}), "1024 calls"),
    "nesting": (b'data: {"a": ' + b"[" * MIB + b"\n\n", DONE, "[[["),
}


async def endless_model(request):
    first, again, _ = ENDLESS[(await request.json())["messages"][-1]["content"]]
    response = web.StreamResponse()
    await response.prepare(request)
    with suppress(ConnectionError):
        await response.write(first)
        while True:
            await response.write(again)
            await asyncio.sleep(0)
    return response


async def endless_body(server, path, *, declared):
    """Sends a terabyte-sized body until the server responds, and returns the response."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    size = f"Content-Length: {2**40}" if declared else "Transfer-Encoding: chunked"
    writer.write(f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n".encode())
    writer.write(f"Content-Type: application/json\r\nAccept: */*\r\n{size}\r\n\r\n".encode())
    answer = asyncio.create_task(reader.readuntil(b"}"))
    while not declared and not answer.done():
        writer.write(b"100000\r\n" + b" " * MIB + b"\r\n")
        await writer.drain()
        await asyncio.sleep(0)
    received = (await answer).decode()
    writer.transport.abort()
    return received


def zip_of_zeros(mebibytes):
    """Repeats one compressed block, which is much faster than compressing all the zeros."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)
    whole = bytearray(zipped({"a/SKILL.md": block * mebibytes + packer.flush()}, zipfile.ZIP_STORED))
    entry = whole.rindex(b"PK\x01\x02")
    struct.pack_into("<H", whole, entry + 10, zipfile.ZIP_DEFLATED)
    struct.pack_into("<I", whole, entry + 24, mebibytes * MIB)
    return bytes(whole)


def zip_of_entries(count):
    whole = zipped({"a": ""})
    start, end = whole.index(b"PK\x01\x02"), whole.index(b"PK\x05\x06")
    ending = bytearray(whole[end:])
    struct.pack_into("<I", ending, 12, (end - start) * count)
    return whole[:start] + whole[start:end] * count + ending


def cap_memory(pid):
    baseline = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
    resource.prlimit(pid, resource.RLIMIT_DATA, (baseline + HEADROOM_BYTES,) * 2)


async def test_every_limit_under_a_memory_cap(prefixed_server, model):
    async with RawTestServer(endless_model) as endless:
        toml = "[limits]\nreplies_per_turn = 3\n[profiles.usual]\ndefault = true\nmodel = 'default'\n"
        toml += f"[models.endless]\nname = 'e'\nbase_url = '{endless.make_url('/v1')}'\nmax_attempts = 1\n"
        server = prefixed_server(
            toml + "[profiles.endless]\nmodel = 'endless'\n[webhooks.acme]\nsecret_env = 'HOOK'", TOOLS
        )
        server.env["HOOK"] = SECRET
        await server.start()
        await server.run("hi", "first")
        cap_memory(server.process.pid)
        for check in (check_requests, check_archives, check_turns, check_model_streams):
            await check(server, model)
        assert (await server.run("hi", "last")).answer == "ok"
    assert "MemoryError" not in server.output


async def check_requests(server, model):
    for path, limit in [
        ("/v1/threads/t/turns", "request_bytes"),
        ("/v1/ai-sdk/chat", "_bytes"),
        ("/v1/ag-ui", "_bytes"),
        ("/mcp", "request_bytes"),
        ("/v1/callbacks/acme/b", "request_bytes"),
        ("/v1/attachments", "attachment_bytes"),
        ("/v1/skills", "attachment_bytes"),
    ]:
        for declared in (True, False):
            received = await endless_body(server, path, declared=declared)
            assert (received[9:12], limit in received) == ("413", True), (path, received)
    status, problem = await server.admit("x" * (MIB + 1))
    assert (status, "message_bytes" in problem["detail"]) == (413, True)
    for depth in (65, 900_000):
        status, problem = await server.http("POST", "/v1/threads/t/turns", b"[" * depth + b"]" * depth)
        assert (status, "64 levels" in problem["detail"]) == (400, True)


async def check_archives(server, model):
    for archive, cause in [
        (zip_of_zeros(4000), "unpacks to more than"),
        (gzip.compress(bytes(MIB)) * 4000, "unpacks to more than"),
        (zip_of_entries(500_000), "entries"),
    ]:
        status, problem = await server.http("POST", "/v1/skills", archive)
        assert (status, cause in problem["detail"]) == (422, True), problem
    aliases = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
    text = f"---\nname: a\na0: &a0 [x]\n{aliases}description: *a29\nallowed-tools: *a29\n---\n"
    status, body = await server.http("POST", "/v1/skills", zipped({"a/SKILL.md": text}))
    assert (status, body["skills"][0]["description"]) == (201, "*a29")


async def check_turns(server, model):
    deep = {"name": "look", "arguments": '{"value": ' + "[" * 100_000 + "]" * 100_000 + "}"}
    events = await server.run(script(deep, *(call("look", value=n) for n in range(50))), "looping")
    assert (events.outcomes[0], len(events.outcomes) <= 4, bool(events.end["partial_reason"])) == (
        "invalid_input",
        True,
        True,
    )
    assert events.of("tool_call_completed")[0]["truncated"]
    assert all(len(json.dumps(event, separators=(",", ":"))) <= 64 * 1024 for event in events)

    held = await server.say(script({"text": "a", "hold": "queue"}), "queue")
    await model.reached("queue")
    answers = await asyncio.gather(*(server.admit("hi", "queue") for _ in range(110)))
    assert [status for status, _ in answers].count(201) == 100
    assert all(status == 429 and "queued_turns" in body["detail"] for status, body in answers if status != 201)
    assert await server.status(held) == "running"


async def check_model_streams(server, model):
    for kind, (_, _, cause) in ENDLESS.items():
        assert cause in (await server.run(kind, kind, profile="endless")).end["error"]["message"]
