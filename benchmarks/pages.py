"""The response time of each page, while spans arrive: `python -m benchmarks.pages`.

The real `sidelong serve` runs on a database of many sessions, all within the overview's range, and two of 5,000 spans:
one of many turns, and one that is a single trace. Each page is asked for again and again, with no pause. Meanwhile an
exporter sends at a fixed rate, and two delays are measured: to each acknowledgement, and from the close of a session's
window to its evaluation.
"""

import argparse
import http.client
import itertools
import json
import logging
import math
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import anyio

from benchmarks import workload
from sidelong.logs import configure_logs
from sidelong.times import format_iso_time
from storage import scores
from storage.score import Score
from testkit.process import Sidecar, fetch_url
from testkit.rig import FakeClock, open_rig
from testkit.spans import Trace

LONG_SESSION_SPANS = 5000
START_COUNT = 3
SCORED_EVERY = 10
SPANS_PER_REQUEST = 64
SPANS_PER_SECOND = 1000
DOWNLOADS = {"CSV of every session": "/api/sessions.csv", "A case of 500 turns": "/api/case.yaml?session_id=turns"}
PROMPT = "You are talking to {user}. " + " ".join(f"Follow rule {number} of the handbook." for number in range(40))
RELEASES = workload.Release("1.4.0", None, PROMPT), workload.Release("1.5.0", 5, f"{PROMPT} Always confirm.")
"""The second introduces an issue, in a tenth of all sessions."""
CONFIG = {"prices": {"model-a": {"input": 1, "output": 4}}, "quiet_window": 2}


def build_long_session(session_id: str, turns: int) -> list[Trace]:
    """Each model call receives the last twenty messages. The last turn confirms a failed booking."""
    traces = [Trace(session_id)]
    for turn in range(turns):
        if turn:
            traces.append(traces[-1].start_next_turn())
        trace = traces[-1]
        trace.add_user_message(f"Please go on with part {turn}.")
        for step in range((LONG_SESSION_SPANS // turns - 2) // 2 - 1):
            del trace.history[:-20]
            trace.add_tool_call(
                "get_record", {"part": turn, "step": step}, {"note": f"Record {step} of part {turn}. " * 8}
            )
        is_last = turn == turns - 1
        trace.add_tool_call("book_slot", {"part": turn}, {"error": "slot taken"} if is_last else {"booked": True})
        trace.add_reply("I have booked it." if is_last else "What next?")
    return traces


async def populate_database(directory: Path, sessions: int) -> None:
    """Through the real pipeline, over twenty hours. Only the scores are written directly."""
    clock = FakeClock()
    clock.now = time.time() - 21 * 3600
    requests = sessions * workload.SPANS_PER_SESSION / 512
    async with open_rig(directory, clock, **CONFIG) as rig:
        for session_id, turns in (("turns", LONG_SESSION_SPANS // 10), ("one-trace", 1)):
            await rig.send([span for trace in build_long_session(session_id, turns) for span in trace.spans])
        for seed, release in enumerate(RELEASES, 1):
            for body in workload.generate_requests(sessions // len(RELEASES), seed=seed, release=release):
                await rig.pipeline.ingest("traces", "protobuf", body)
                await rig.advance_clock(20 * 3600 / requests)
        async with rig.database.begin_transaction() as transaction:
            for (session_id,) in (await transaction.execute("SELECT id FROM sessions"))[::SCORED_EVERY]:
                score = Score(binding="booking", metric="tools_error", state="scored", score=0.9, reason="Fine. " * 40)
                await scores.save_scores(transaction, session_id, [(score.apply_threshold(0.7), None)])


@contextmanager
def run_exporter(sidecar: Sidecar) -> Iterator[list[float]]:
    """Yields a list that receives the latency of each acknowledgement, in seconds."""
    latencies, done = [], threading.Event()

    def send() -> None:
        connection = http.client.HTTPConnection(sidecar.http.removeprefix("http://"))
        bodies = workload.generate_requests(10**6, SPANS_PER_REQUEST, seed=time.time_ns())
        for due, body in zip(itertools.count(time.perf_counter(), SPANS_PER_REQUEST / SPANS_PER_SECOND), bodies):
            if done.wait(max(0, due - time.perf_counter())):
                return
            started = time.perf_counter()
            connection.request("POST", "/v1/traces", body, {"Content-Type": "application/x-protobuf"})
            response = connection.getresponse()
            assert (response.status, response.read()) == (200, b"")
            latencies.append(time.perf_counter() - started)

    (thread := threading.Thread(target=send)).start()
    try:
        yield latencies
        assert thread.is_alive(), "the exporter failed"
    finally:
        done.set()
        thread.join()


def time_request(url: str) -> float:
    started = time.perf_counter()
    status, _, body = fetch_url(url)
    assert status == 200, body
    return time.perf_counter() - started


def list_page_paths(sidecar: Sidecar) -> dict[str, list[str]]:
    """The last path of each list is timed. An earlier one evicts the cached session."""
    turns, one_trace = "/sessions/turns", "/sessions/one-trace"
    last_turn_path, trace_path = (
        f"/traces/{sidecar.get_session(key)['turns'][-1]['trace_id']}" for key in ("turns", "one-trace")
    )
    issue_id = json.loads(fetch_url(f"{sidecar.ui}/api/issues")[2])["issues"][0]["id"]
    suspects = json.loads(fetch_url(f"{sidecar.ui}/api/issues/{issue_id}")[2])["suspects"]
    assert {suspect["dimension"] for suspect in suspects} == {"version", "system_prompt"}, suspects
    return {
        "Issues": ["/issues"],
        "Issue, with its suspects": [f"/issues/{issue_id}"],
        "Sessions of that issue": [f"/sessions?issue={issue_id}"],
        "Overview": ["/"],
        "Overview of an hour": [
            f"/?since={format_iso_time(get_midpoint_time(sidecar))}"
            f"&until={format_iso_time(get_midpoint_time(sidecar) + 3600)}"
        ],
        "Sessions": ["/sessions"],
        "Search for a word that all have": ["/sessions?q=appointment"],
        "Search for a word that a tenth have": ["/sessions?q=taken"],
        "Search for a word that two have": ["/sessions?q=record"],
        "Sessions, by a tool that none has": ["/sessions?tool=absent"],
        "Sessions, by a score that none has": ["/sessions?score=failed"],
        "Session of 16 spans": ["/sessions/s1-0"],
        "Session of 5,000 spans in 500 turns": [one_trace, turns],
        "  again": [turns],
        "  then one of its traces": [last_turn_path],
        "Session of 5,000 spans in one trace": [turns, one_trace],
        "  once more": [one_trace],
        "  then that trace": [trace_path],
        "That trace, opened first": [turns, trace_path],
        "Setup": ["/setup"],
        "Status": ["/status"],
    }


def get_midpoint_time(sidecar: Sidecar) -> float:
    """Ten hours after the first session."""
    evaluated_at = json.loads(fetch_url(f"{sidecar.ui}/api/details/s1-0")[2])["evaluated_at"]
    return datetime.fromisoformat(evaluated_at).timestamp() + 10 * 3600


def time_page(sidecar: Sidecar, paths: list[str], seconds: float) -> list[float]:
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append([time_request(sidecar.ui + path) for path in paths][-1])
    return times


def time_attribute_search(sidecar: Sidecar) -> list[float]:
    """Times each page of a search for an attribute that no session has."""
    times, cursor = [], ""
    while cursor is not None:
        started = time.perf_counter()
        query = urlencode({"attribute": "session.id=absent", "cursor": cursor})
        cursor = json.loads(fetch_url(f"{sidecar.ui}/api/sessions?{query}")[2])["next"]
        times.append(time.perf_counter() - started)
    return times


def print_row(sidecar: Sidecar, latencies: list[float], name: str, run_requests: Callable[[], list[float]]) -> None:
    def read_lag_totals() -> list[float]:
        return [sidecar.get_metric(f"evaluation_lag_seconds_{part}") for part in ("sum", "count")]

    before = read_lag_totals()
    latencies.clear()
    times, acknowledged = run_requests(), latencies.copy()
    lag, evaluated = (now - then for now, then in zip(read_lag_totals(), before, strict=True))
    mean_lag = lag / evaluated if evaluated else math.nan
    seconds = statistics.median(times), max(times), statistics.median(acknowledged), max(acknowledged), mean_lag
    print(f"{name:42}{len(times):9}" + "".join(f"{duration * 1000:11.0f}" for duration in seconds), flush=True)


def measure_pages(directory: Path, seconds: float) -> None:
    with Sidecar(directory, **CONFIG) as sidecar, run_exporter(sidecar) as latencies:
        paths = list_page_paths(sidecar)
        assert [sidecar.get_session(session_id)["spans"] for session_id in ("turns", "one-trace")] == [
            LONG_SESSION_SPANS,
            LONG_SESSION_SPANS,
        ]
        for page_paths in paths.values():
            time_request(sidecar.ui + page_paths[-1])
        columns = "median", "worst", "ack median", "ack worst", "mean lag"
        print(f"{'ms':42}{'requests':>9}" + "".join(f"{column:>11}" for column in columns))
        print_row(sidecar, latencies, "No page", lambda: time.sleep(2 * seconds) or [0])
        for name, page_paths in paths.items():
            print_row(sidecar, latencies, name, partial(time_page, sidecar, page_paths, seconds))
        for name, path in DOWNLOADS.items():
            print_row(sidecar, latencies, name, partial(time_page, sidecar, [path], seconds))
        print_row(
            sidecar, latencies, "Each step of a whole search by attribute", partial(time_attribute_search, sidecar)
        )


def measure_first_requests(directory: Path) -> None:
    """With no prices configured, so that the built-in list is loaded."""
    for path in ("/sessions/s1-0", "/"):
        times = []
        for _ in range(START_COUNT):
            with Sidecar(directory) as sidecar:
                times.append(time_request(sidecar.ui + path))
        print(f"The first request after a start, {path}: {statistics.median(times) * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each page")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="fill the database there, or use the one it has")
    options = parser.parse_args()
    configure_logs(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        directory = options.keep or Path(temporary)
        directory.mkdir(exist_ok=True)
        if not (directory / "sidelong.db").exists():
            anyio.run(populate_database, directory, options.sessions)
        measure_pages(directory, options.seconds)
        measure_first_requests(directory)


if __name__ == "__main__":
    main()
