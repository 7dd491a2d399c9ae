"""Traffic for the real process, and the record of what it acknowledged."""

import http.client
import itertools
import time

import anyio
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import workload
from storage.backends.factory import open_database
from testkit import databases
from testkit.endpoint import Endpoint
from testkit.process import Sidecar, fetch_url, wait_until

PROTOBUF = {"Content-Type": "application/x-protobuf"}

_TAG_PLACEHOLDER = "@#@#@#@#"


class Ledger:
    """Each request is one template under a new tag, because generating traffic would cost more than receiving it."""

    def __init__(self, sidecar: Sidecar, endpoint: Endpoint | None, sessions_per_request: int = 1) -> None:
        self.sidecar, self.endpoint, self._sessions = sidecar, endpoint, sessions_per_request
        self.spans_per_request = sessions_per_request * workload.SPANS_PER_SESSION
        request = ExportTraceServiceRequest.FromString(
            next(workload.generate_requests(sessions_per_request, self.spans_per_request))
        )
        for span in request.resource_spans[0].scope_spans[0].spans:
            span.trace_id = _TAG_PLACEHOLDER.encode() + span.trace_id[8:]
            for pair in span.attributes:
                if pair.key in ("session.id", "gen_ai.conversation.id"):
                    pair.value.string_value = _TAG_PLACEHOLDER + pair.value.string_value
        self._template = request.SerializeToString()
        self._tags = (f"{number:08}" for number in itertools.count())
        self.acknowledged: list[str] = []
        self.rejected_count = 0

    def build_request(self) -> tuple[str, bytes]:
        tag = next(self._tags)
        return tag, self._template.replace(_TAG_PLACEHOLDER.encode(), tag.encode())

    def record_response(self, tag: str, status: int) -> bool:
        assert status in (200, 503), f"HTTP {status} would make an exporter drop its batch"
        if status == 200:
            self.acknowledged.append(tag)
        self.rejected_count += status == 503
        return status == 200

    def send(self) -> bool:
        """Whether it was acknowledged. Raises OSError if the process is gone."""
        tag, body = self.build_request()
        try:
            return self.record_response(tag, fetch_url(f"{self.sidecar.http}/v1/traces", body, PROTOBUF)[0])
        except http.client.HTTPException as error:
            raise OSError from error

    def send_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.send()
            time.sleep(0.02)

    def wait_and_verify(self, timeout: float = 120) -> str:
        """Wait for the work to be done, and check that nothing acknowledged is missing."""
        wait_until(self._is_idle, timeout)
        expected = {
            f"{tag}s1-{n}": n % workload.FAULTY_EVERY == 0 for tag in self.acknowledged for n in range(self._sessions)
        }
        faulty = {session_id for session_id, is_faulty in expected.items() if is_faulty}
        complete, flagged, quarantined = anyio.run(self._load_stored_sessions)
        assert expected, "nothing was acknowledged"
        assert not (lost := expected.keys() & quarantined), f"{len(lost)} sessions were quarantined"
        assert not (lost := expected.keys() - complete), f"{len(lost)} sessions lack spans or were never evaluated"
        assert not (lost := faulty - flagged), f"{len(lost)} findings are missing"
        report = (
            f"{len(expected) * workload.SPANS_PER_SESSION:,} spans and {len(faulty):,} critical findings, none lost"
        )
        if self.endpoint is not None:
            sent = [
                (request.json["data"]["session_id"], request.headers["webhook-id"])
                for request in self.endpoint.received
            ]
            assert not (lost := faulty - dict(sent).keys()), f"{len(lost)} webhooks are missing"
            assert len(set(sent)) == len(dict(sent)), "a finding was sent under two ids"
            report += f"; every webhook arrived, {len(sent) - len(set(sent))} of them again under the same id"
        return f"{report}; {self.rejected_count:,} retryable refusals"

    def _is_idle(self) -> bool:
        time.sleep(0.5)
        metric = self.sidecar.get_metric
        return bool(metric("database_up")) and not metric("sessions_open") and not metric("webhook_backlog")

    async def _load_stored_sessions(self) -> list[set[str]]:
        database_url = databases.get_database_url(self.sidecar.directory)
        async with open_database(database_url, must_exist=True) as database, database.begin_read() as connection:
            complete = await connection.execute("SELECT id FROM sessions WHERE spans = ?", workload.SPANS_PER_SESSION)
            flagged = await connection.execute("SELECT session_id FROM findings WHERE detector = 'ignored_error'")
            quarantined = await connection.execute("SELECT id FROM sessions WHERE status = 'quarantined'")
        return [{key for (key,) in rows} for rows in (complete, flagged, quarantined)]
