"""`socket_relay.py FD PORT COMMAND...` runs a server, and forwards the listening socket FD to it.

An inherited socket stays in its own network namespace, so it reaches a server in a private one.
"""

import asyncio
import socket
import sys
from contextlib import closing, suppress
from functools import partial


async def copy_stream(reader, writer):
    with suppress(ConnectionError), closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def forward_connection(port, reader, writer):
    with suppress(ConnectionError), closing(writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy_stream(reader, server_writer), copy_stream(server_reader, writer))


async def run_server(descriptor, port, *command):
    listener = socket.socket(fileno=int(descriptor))
    await asyncio.start_server(partial(forward_connection, int(port)), sock=listener)
    await (await asyncio.create_subprocess_exec(*command)).wait()


if __name__ == "__main__":
    asyncio.run(run_server(*sys.argv[1:]))
