"""The real process, killed while it has work. On PostgreSQL a second replica runs beside it."""

import json
from contextlib import ExitStack

from testkit import databases
from testkit.process import Sidecar, fetch_url, wait_until
from testkit.spans import serialize_request
from tests.support.issues import build_failure_trace

REQUEST_COUNT = 4
SESSIONS_PER_REQUEST = 20


def list_session_counts(sidecar):
    return [issue["session_count"] for issue in json.loads(fetch_url(f"{sidecar.ui}/api/issues")[2])["issues"]]


def test_sessions_with_one_fault_send_one_message_across_kills(tmp_path, each_database, endpoint):
    config = {"quiet_window": 0.1, "webhooks": [{"url": endpoint.url, "format": "slack"}]}
    with ExitStack() as stack:
        replicas = [stack.enter_context(Sidecar(tmp_path, **config)) for _ in range(2 if databases.in_use else 1)]
        for index in range(REQUEST_COUNT):
            traces = [build_failure_trace(error=f"order {index}-{n} is locked") for n in range(SESSIONS_PER_REQUEST)]
            replicas[index % len(replicas)].send(serialize_request([span for trace in traces for span in trace.spans]))
            if index == REQUEST_COUNT // 2:
                wait_until(lambda: endpoint.received)
                replicas[0].kill()
                replicas[0].start()
        replicas[0].send(serialize_request(build_failure_trace("other", tool="get_prices").spans))
        wait_until(lambda: any(b"get_prices" in request.body for request in endpoint.received))
        wait_until(lambda: list_session_counts(replicas[-1]) == [REQUEST_COUNT * SESSIONS_PER_REQUEST, 1])
    texts = {request.headers["webhook-id"]: request.json["text"] for request in endpoint.received}  # A kill may repeat.
    assert sorted(text.split(" fails")[0] for text in texts.values()) == [
        "New critical issue: get_prices",
        "New critical issue: get_slots",
    ]
