"""In a network namespace, `port_bridge.py SOCKET PORT COMMAND...` gives the command one port, which leads to SOCKET."""

import asyncio
import sys
from contextlib import suppress


def bridge(connect):
    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def pass_on(reader, writer):
        far_reader, far_writer = await connect()
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    return pass_on


async def main(path, port, *command):
    await asyncio.start_server(bridge(lambda: asyncio.open_unix_connection(path)), "127.0.0.1", int(port))
    await (await asyncio.create_subprocess_exec(*command)).wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
