"""Twice the load that the sidecar can process."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import aiohttp
import grpc
import psutil

from benchmarks.survive.ledger import PROTOBUF, Ledger
from benchmarks.traffic import GRPC_EXPORT
from collector.ingest.handler import MAX_LAG_SECONDS
from testkit.process import Sidecar

_MAX_IN_FLIGHT = 200
_CHECK_INTERVAL_SECONDS = 10
_LOWERED_LAG_LIMIT = "from collector.ingest import handler; handler.MAX_LAG_SECONDS = {seconds}"

Post = Callable[[bytes], Awaitable[int]]
Client = Callable[[Sidecar], AbstractAsyncContextManager[Post]]


@asynccontextmanager
async def _open_http_client(sidecar: Sidecar) -> AsyncIterator[Post]:
    async def post(body: bytes) -> int:
        async with client.post(f"{sidecar.http}/v1/traces", data=body, headers=PROTOBUF) as response:
            return response.status

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        yield post


@asynccontextmanager
async def _open_grpc_client(sidecar: Sidecar) -> AsyncIterator[Post]:
    async def post(body: bytes) -> int:
        """The HTTP status that means the same."""
        code = await channel.unary_unary(GRPC_EXPORT)(body).code()
        return {grpc.StatusCode.OK: 200, grpc.StatusCode.UNAVAILABLE: 503}[code]

    async with grpc.aio.insecure_channel(sidecar.grpc.removeprefix("http://")) as channel:
        yield post


def simulate_grpc_overload(directory: Path, scale: float) -> str:
    return simulate_overload(directory, scale, _open_grpc_client)


def simulate_overload(directory: Path, scale: float, client: Client = _open_http_client) -> str:
    """The limit on the evaluation lag is lowered, so that a short trial reaches it."""
    seconds = max(_CHECK_INTERVAL_SECONDS, 15 * scale)
    max_lag = min(MAX_LAG_SECONDS, seconds / 5)
    (directory / "sitecustomize.py").write_text(_LOWERED_LAG_LIMIT.format(seconds=max_lag))
    with Sidecar(directory, env={"PYTHONPATH": str(directory)}, quiet_window="1s") as sidecar:
        ledger = Ledger(sidecar, None, sessions_per_request=32)
        rate = 2 * _measure_capacity(ledger)
        offered, memory = asyncio.run(_send_at_rate(ledger, client, rate, seconds))
        assert ledger.rejected_count, "no request was rejected"
        stopped = time.monotonic()
        report = ledger.wait_and_verify(300)
        assert ledger.send()
        return (
            f"{offered * ledger.spans_per_request / seconds:,.0f} spans a second for {seconds:.0f} s, "
            f"against a capacity of {rate / 2 * ledger.spans_per_request:,.0f}: at most {memory / 1e6:.0f} MB, "
            f"lag limited to {max_lag:.0f} s, caught up within {time.monotonic() - stopped:.0f} s; {report}"
        )


def _measure_capacity(ledger: Ledger, requests: int = 100) -> float:
    """Requests a second, received and evaluated."""
    started = time.monotonic()
    for _ in range(requests):
        ledger.send()
    while ledger.sidecar.get_metric("sessions_open"):
        time.sleep(0.1)
    return requests / (time.monotonic() - started - 1)


async def _send_at_rate(ledger: Ledger, client: Client, rate: float, seconds: float) -> tuple[int, int]:
    """Sends on a fixed schedule, whatever the responses. Returns the request count and the sidecar's peak memory."""
    sidecar, in_flight, offered, memory, evaluated = ledger.sidecar, set(), 0, 0, 0

    async def send(post: Post) -> None:
        tag, body = ledger.build_request()
        ledger.record_response(tag, await post(body))

    async with client(sidecar) as post, asyncio.TaskGroup() as tasks:
        process, started = psutil.Process(sidecar.process.pid), time.monotonic()
        for number in range(int(rate * seconds)):
            await asyncio.sleep(started + number / rate - time.monotonic())
            if len(in_flight) < _MAX_IN_FLIGHT:
                in_flight.add(task := tasks.create_task(send(post)))
                task.add_done_callback(in_flight.discard)
                offered += 1
            memory = max(memory, process.memory_info().rss)
            if number % int(rate * _CHECK_INTERVAL_SECONDS) == 0:
                before, evaluated = evaluated, await asyncio.to_thread(sidecar.get_metric, "sessions_evaluated_total")
                assert evaluated > before, "no session was evaluated since the last check"
    return offered, memory
