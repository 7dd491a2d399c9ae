"""A loopback TCP proxy that adds latency without limiting throughput."""

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay_seconds: float) -> None:
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(2**20):
            asyncio.get_running_loop().call_later(delay_seconds, writer.write, data)
        await asyncio.sleep(delay_seconds)


def _serve(listener: socket.socket, target_port: int, round_trip_seconds: float) -> None:
    async def handle_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        target_reader, target_writer = await asyncio.open_connection("127.0.0.1", target_port)
        # All of the delay is in one direction, since each timer is rounded up to a millisecond.
        await asyncio.gather(
            _copy_stream(reader, target_writer, round_trip_seconds), _copy_stream(target_reader, writer, 0)
        )

    async def serve_forever() -> None:
        await (await asyncio.start_server(handle_client, sock=listener)).serve_forever()

    asyncio.run(serve_forever())


@contextmanager
def run_delay_proxy(target_port: int, round_trip_seconds: float) -> Iterator[int]:
    """Yields the port of the proxy, which runs in its own process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit it.
        process = multiprocessing.Process(target=_serve, args=(listener, target_port, round_trip_seconds))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()
