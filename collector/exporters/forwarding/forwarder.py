"""Forwards one signal's stored records to one destination, in order and at least once."""

from collections.abc import Collection, Iterable
from contextlib import aclosing

import aiohttp
import structlog

from collector.exporters.forwarding.bisection import bisect_request
from collector.exporters.forwarding.clients import Exporter, ExportResult, GrpcExporter, HttpExporter
from collector.exporters.forwarding.settings import ForwardSettings
from collector.exporters.prometheus.metrics import Metrics
from sidelong_common.backoff import Backoff
from sidelong_common.worker import LogThrottle, Worker
from storage import forwarding, prefixes
from storage.chunk_format import decode_chunk
from storage.database import Connection, Database
from storage.forwarding import UnsentChunk
from trajectory.otlp.schema import Batch, Signal, pack_request

_MAX_CHUNKS_PER_STEP = 256
_TARGET_REQUEST_BYTES = 2 * 2**20  # Half of gRPC's default limit, since the last chunk may exceed the target.
_BACKOFF = Backoff((1, 2, 4, 8, 16, 30), jitter=(0.8, 1))

log = structlog.get_logger()


class Forwarder(Worker):
    def __init__(
        self, destination: str, signal: Signal, exporter: Exporter, database: Database, metrics: Metrics
    ) -> None:
        super().__init__()
        self.name = f"{destination}/{signal}"
        self._signal, self._exporter, self._database = signal, exporter, database
        records = metrics.get_counter("forwarded_records", "Records forwarded.", "destination", "signal", "outcome")
        self._counters = {
            outcome: records.labels(destination, signal, outcome) for outcome in ("sent", "retried", "dropped")
        }
        description = "Trace chunks not yet forwarded."
        self._backlog = metrics.get_database_gauge("forward_backlog", description, "destination", "signal")
        self._labels = destination, signal
        self._failure_count = 0
        self._log_throttle = LogThrottle()

    async def refresh_backlog_gauge(self, connection: Connection) -> None:
        self._backlog.labels(*self._labels).set(await forwarding.count_backlog(connection, self.name))

    async def record_expired(self, transaction: Connection, session_ids: Collection[str], horizon: float) -> None:
        """Counts as dropped the unsent records of `session_ids` that arrived before `horizon`."""
        chunks = await forwarding.load_expiring_unsent_chunks(transaction, self.name, session_ids, horizon)
        batches = (batch for chunk in chunks for batch in decode_chunk(chunk))
        if record_count := sum(len(batch.records) for batch in batches if batch.signal == self._signal):
            self._counters["dropped"].inc(record_count)
            log.error("records expired before they could be forwarded", destination=self.name, records=record_count)

    async def step(self) -> bool:
        last_sent_id, chunks = await forwarding.load_unsent_chunks(self._database, self.name, _MAX_CHUNKS_PER_STEP)
        if not chunks:
            return False
        lease = forwarding.create_lease()
        async with self._database.begin_transaction() as transaction:
            if not await forwarding.acquire_destination(transaction, lease, self.name, last_sent_id):
                return False
        async with lease.keep_alive(self._database, [self.name]):
            async with self._database.begin_read() as connection:
                last_chunk_id, batches = await self._build_request(connection, chunks)
            failure = await self._send_batches(batches) if batches else None
        self._failure_count = self._failure_count + 1 if failure else 0
        async with self._database.begin_transaction() as transaction:
            if failure:
                delay = max(failure.retry_delay, _BACKOFF.get_delay(self._failure_count))
                await forwarding.release_destination(transaction, lease, self.name, last_sent_id, delay)
            else:
                await forwarding.release_destination(transaction, lease, self.name, last_chunk_id, 0)
        return not failure and (last_chunk_id != chunks[-1][0] or len(chunks) == _MAX_CHUNKS_PER_STEP)

    async def _build_request(self, connection: Connection, chunks: list[UnsentChunk]) -> tuple[int, list[Batch]]:
        """Returns the id of the last chunk that fits in one request, and the batches up to that chunk."""
        size, batches = 0, []
        async with aclosing(prefixes.read_chunks(connection, chunks, self._signal)) as read_chunks:
            async for last_chunk_id, chunk_batches in read_chunks:  # noqa: B007
                batches += chunk_batches
                size += sum(len(record) for batch in chunk_batches for record in batch.records)
                if size >= _TARGET_REQUEST_BYTES:
                    break
        return last_chunk_id, batches

    async def _send_batches(self, batches: list[Batch]) -> ExportResult | None:
        """Returns the result if the request must be retried, otherwise None."""
        result = await self._exporter.send(pack_request(batches))
        record_count = sum(len(batch.records) for batch in batches)
        # A first `failed` is usually transient, and a plain retry costs less than a search.
        if result.status in ("too_large", "refused") or (result.status == "failed" and self._failure_count):
            result = await bisect_request(self._exporter, batches, result)
        # Many backends do not support logs. For traces, `unsupported` means a wrong URL.
        should_retry = result.status in ("retry", "failed") or (
            result.status == "unsupported" and self._signal == "traces"
        )
        unsent_count = min(result.rejected_count, record_count) if result.status == "sent" else record_count
        self._counters["sent"].inc(record_count - unsent_count)
        if unsent_count:
            self._counters[outcome := "retried" if should_retry else "dropped"].inc(unsent_count)
            if self._log_throttle.should_log(outcome):
                log.warning(
                    f"forwarded records are {outcome}", destination=self.name, records=unsent_count, why=result.cause
                )
        return result if should_retry else None


async def start_forwarders(
    destinations: Iterable[ForwardSettings], database: Database, client: aiohttp.ClientSession, metrics: Metrics
) -> list[Forwarder]:
    """Creates a forwarder per signal, so that failing logs delay no spans. Call it before ingest starts."""
    forwarders = []
    for settings in destinations:
        for signal in dict.fromkeys(settings.signals):
            uses_http = settings.protocol == "http"
            exporter = HttpExporter(settings, signal, client) if uses_http else GrpcExporter(settings, signal)
            forwarders.append(forwarder := Forwarder(settings.endpoint, signal, exporter, database, metrics))
            async with database.begin_transaction() as transaction:
                await forwarding.register_destination(transaction, forwarder.name)
    return forwarders
