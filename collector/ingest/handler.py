"""Decodes, redacts and commits one export request. Every receiver calls this handler."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain
from typing import Literal

import anyio
import structlog
from google.protobuf.message import DecodeError

from collector.exporters.prometheus.metrics import Metrics
from collector.ingest.intake import IngestBatch, Intake
from collector.ingest.otlp_json import MalformedError, decode_json_request
from collector.ingest.receivers.errors import RequestRejectedError
from collector.ingest.retry_buffer import RetryBuffer
from storage.chunks import FragmentsByTrace
from storage.database import StorageError
from trajectory.otlp.schema import Signal, unpack_request

AnySignal = Signal | Literal["metrics"]
Encoding = Literal["protobuf", "json"]

SPAN_LIMIT_REASON = "its trace is over the limit in reading.max_spans"
MAX_LAG_SECONDS = 60
MAX_RECORDS_PER_REQUEST = 100_000
_MAX_INLINE_BYTES = 2 * 2**20  # An SDK's full batch takes milliseconds. Larger ones are decoded in a thread.

log = structlog.get_logger()


class IngestHandler:
    def __init__(
        self,
        intake: Intake,
        store_fragments: Callable[[FragmentsByTrace], Awaitable[None]],
        metrics: Metrics,
        get_lag: Callable[[], float] = lambda: 0,
    ) -> None:
        """`get_lag` returns the evaluation lag in seconds. Requests are rejected while it exceeds `MAX_LAG_SECONDS`."""
        self._intake, self._store_fragments, self._metrics, self._get_lag = intake, store_fragments, metrics, get_lag
        self._decode_limiter = anyio.CapacityLimiter(2)  # More threads would only contend for the GIL.
        self.retry_buffer = RetryBuffer()

    async def __call__(self, signal: AnySignal, encoding: Encoding, body: bytes) -> Counter[str]:
        """Returns the count of rejected records by reason. Raises only `RequestRejectedError`."""
        if self._get_lag() > MAX_LAG_SECONDS:
            raise RequestRejectedError("overload", f"evaluation is over {MAX_LAG_SECONDS} s behind")
        try:
            if len(body) <= _MAX_INLINE_BYTES:
                ingest_batch = self._decode_request(signal, encoding, body)
            else:
                ingest_batch = await anyio.to_thread.run_sync(
                    self._decode_request, signal, encoding, body, limiter=self._decode_limiter
                )
            await self._commit_batch(signal, ingest_batch)
        except RequestRejectedError:
            raise
        except MalformedError as error:
            raise RequestRejectedError("malformed", f"not an OTLP request: {error}") from error
        except StorageError as error:
            size = sum(sum(map(len, fragment.records.values())) for fragment in chain(*ingest_batch.fragments.values()))
            self.retry_buffer.add(body, size, partial(self._commit_batch, signal, ingest_batch))
            raise RequestRejectedError("storage", f"the database failed: {error}") from error
        except Exception as error:  # Exporters drop a batch after a 500, and send it again after a 503.
            log.error("a request could not be ingested", cause=type(error).__name__)
            raise RequestRejectedError("storage", "the request could not be stored") from error
        self.retry_buffer.discard(body)
        return ingest_batch.rejected

    async def _commit_batch(self, signal: AnySignal, ingest_batch: IngestBatch) -> None:
        if ingest_batch.fragments:
            await self._store_fragments(ingest_batch.fragments)
        stored_count = 0
        for trace_fragments in ingest_batch.fragments.values():
            for fragment in trace_fragments:
                stored_count += fragment.stored
                if fragment.pending:
                    ingest_batch.rejected[SPAN_LIMIT_REASON] += len(fragment.pending)
        if signal != "metrics":
            self._metrics.record_ingest(signal, stored_count, ingest_batch.rejected.total(), ingest_batch.agents)

    def _decode_request(self, signal: AnySignal, encoding: Encoding, body: bytes) -> IngestBatch:
        # A metrics request has the same envelope as a traces request, and only the envelope is validated.
        schema_signal: Signal = "traces" if signal == "metrics" else signal
        try:
            if encoding == "json":
                batches, record_errors = decode_json_request(
                    schema_signal, json.loads(body.decode("utf-8-sig", "replace") or "{}")
                )
            else:
                batches, record_errors = unpack_request(schema_signal, body), []
        except (DecodeError, ValueError, RecursionError) as error:
            raise MalformedError(f"it is not valid {encoding} ({error})") from error
        if signal == "metrics":
            return IngestBatch()
        if sum([len(batch.records) for batch in batches]) > MAX_RECORDS_PER_REQUEST:
            raise RequestRejectedError(
                "too_large", f"the request has over {MAX_RECORDS_PER_REQUEST:,} records; send smaller batches"
            )
        ingest_batch = self._intake.process_batches(batches)
        if record_errors:
            ingest_batch.rejected.update(record_errors)
        return ingest_batch
