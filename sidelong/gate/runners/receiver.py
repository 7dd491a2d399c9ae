"""The sidecar's OTLP receivers, storing spans in memory instead of the database."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from msgspec.structs import replace

from collector.exporters.prometheus.metrics import Metrics
from collector.ingest.handler import AnySignal, IngestHandler
from collector.ingest.intake import Intake
from collector.ingest.receivers.errors import RequestRejectedError
from collector.ingest.receivers.http import HttpReceiver
from collector.ingest.receivers.service import ReceiverService
from sidelong.addresses import Address, bind_sockets, get_bound_address
from sidelong.config import Config
from sidelong_common.errors import UsageError
from storage.chunk_format import Prefixes, compress_prefixes, encode_chunk
from storage.chunks import FragmentsByTrace, StoredTrace, TraceState, Unpacker, get_trace_order
from storage.record_splitting import RecordSplitter
from storage.trace_parts import add_to_trace
from trajectory.assembly.reader import Trace
from trajectory.otlp.spans import read_spans

EPHEMERAL_ADDRESS = Address("127.0.0.1", 0)


class SpanBuffer:
    """The spans of one attempt. A trace gets no second part, since an incomplete attempt is an error anyway."""

    def __init__(self, max_spans: int) -> None:
        self._max_spans = max_spans
        self._states: dict[bytes, TraceState] = {}
        self._chunks: dict[bytes, list[bytes]] = {}
        self._splitter, self._prefixes = RecordSplitter(), Prefixes()
        self.spans_added = asyncio.Event()

    def add(self, fragments: FragmentsByTrace) -> None:
        for trace_id, trace_fragments in fragments.items():
            if chunk := add_to_trace(self._states, trace_id, trace_fragments, self._max_spans, 1).get(trace_id):
                split_chunk, new_prefixes = self._splitter.split_locally(chunk, self._prefixes)
                self._prefixes |= compress_prefixes(new_prefixes)
                self._chunks.setdefault(trace_id, []).append(encode_chunk(split_chunk))
                self.spans_added.set()

    def get_traces(self) -> list[Trace]:
        stored = [
            StoredTrace(
                key, state.start, state.spans, state.refused, 0, self._chunks[key], get_prefix=self._prefixes.get
            )
            for key, state in self._states.items()
            if state.spans
        ]
        return list(Unpacker()(sorted(stored, key=get_trace_order)))


def has_missing_parent(traces: list[Trace], gate_span_id: str = "") -> bool:
    """`gate_span_id` is the parent id that the gate sent in `traceparent`."""
    spans = [span for trace in traces for span in read_spans(trace.batches)]
    return not {span.parent_id for span in spans} <= {"", gate_span_id, *(span.id for span in spans)}


class GateReceiver(ReceiverService):
    """Listens on loopback for one run, so it uses no token and no TLS."""

    def __init__(self, config: Config, intake: Intake, on_received: Callable[[FragmentsByTrace], None]) -> None:
        async def store_spans(fragments: FragmentsByTrace) -> None:
            on_received(fragments)

        metrics, self._loss_reasons = Metrics({}), set[str]()
        super().__init__(
            replace(config.receiver, token=None, tls=None), IngestHandler(intake, store_spans, metrics), metrics
        )

    def build_partial_success(self, signal: AnySignal, rejected: Counter[str]) -> dict[str, object]:
        self._loss_reasons.update(rejected if signal == "traces" else ())
        return super().build_partial_success(signal, rejected)

    def record_rejection(self, error: RequestRejectedError) -> None:
        if error.reason in ("malformed", "too_large", "media_type"):
            self._loss_reasons.add(str(error))

    def list_loss_errors(self) -> list[str]:
        """Lost spans are errors, because an incomplete trace could pass where the complete one would fail."""
        return [f"spans were lost: {reason}" for reason in sorted(self._loss_reasons)]

    @asynccontextmanager
    async def listen(self, protocol: str, address: Address = EPHEMERAL_ADDRESS) -> AsyncIterator[str]:
        """Yields the endpoint's URL."""
        if protocol == "http":
            async with serve_http(HttpReceiver(self).create_runner(0.1), address) as url:
                yield url
            return
        from collector.ingest.receivers.grpc import create_grpc_server

        server = create_grpc_server(self, [])
        try:
            port = server.add_insecure_port(str(address))
        except RuntimeError as error:
            raise UsageError(f"cannot listen on {address} (--listen)") from error
        await server.start()
        try:
            yield Address(address.host, port).to_url()
        finally:
            await server.stop(None)


@asynccontextmanager
async def serve_http(runner: web.BaseRunner, address: Address = EPHEMERAL_ADDRESS) -> AsyncIterator[str]:
    sockets = bind_sockets("--listen", address)
    await runner.setup()
    try:
        for bound_socket in sockets:
            await web.SockSite(runner, bound_socket).start()
        yield get_bound_address(sockets[0]).to_url()
    finally:
        await runner.cleanup()
