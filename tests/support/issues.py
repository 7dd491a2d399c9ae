"""A rig with the helpers that tests of issues need."""

import itertools
from contextlib import asynccontextmanager

from storage import issue_queries, issues, labels
from storage.labels import Label
from testkit.rig import Rig, open_rig
from testkit.spans import Trace, move_to_time

HOUR, DAY = 3600, 86400

_session_numbers = itertools.count()


def build_failure_trace(session=None, tool="get_slots", error="closed", failure_count=3, **options):
    """Three failures are a critical finding, and one is a warning."""
    trace = Trace(session or f"s-{next(_session_numbers)}", **options)
    for day in range(failure_count):
        trace.add_tool_span(tool, {"day": day}, error=error)
    if not failure_count:
        trace.add_tool_span(tool, {}, "open")
    return trace


def build_recovery_trace(trace, tool="get_slots"):
    """A later turn that lowers the finding of `trace` to `info`."""
    recovery = trace.start_next_turn()
    recovery.add_tool_span(tool, {"day": 9}, "open")
    return recovery


class IssueRig(Rig):
    async def ingest_traces(self, *traces, version=None, age=0, **options):
        """The traces start `age` seconds ago."""
        spans = [span for trace in traces for span in move_to_time(trace.spans, self.clock.now - age)]
        await self.send(spans, resource={"service.version": version}, **options)
        await self.advance_clock(61)

    async def list_issues(self, status=None, **options):
        async with self.database.begin_read() as connection:
            return (await issue_queries.list_issues(connection, status, **options)).issues

    async def load_details(self, issue_id):
        async with self.database.begin_read() as connection:
            return await issue_queries.load_issue_details(connection, issue_id)

    async def set_status(self, issue_id, status, **options):
        async with self.database.begin_transaction() as transaction:
            assert await issues.set_status(transaction, issue_id, status, **options)
        await self.advance_clock(1)

    async def label_finding(self, session_id, is_correct):
        [finding] = await self.load_findings(session_id)
        async with self.database.begin_transaction() as transaction:
            await labels.save_labels(transaction, [Label.from_finding(session_id, finding, is_correct)])
        await self.advance_clock(1)


@asynccontextmanager
async def open_issue_rig(directory, endpoint=None, webhook=None, **config):
    """With `endpoint`, it has one webhook for issue events, whose further keys are in `webhook`."""
    if endpoint:
        config["webhooks"] = [{"url": endpoint.url, "events": ["issue"]} | (webhook or {})]
    async with open_rig(directory, **config) as rig:
        yield IssueRig(rig.pipeline, rig.clock)


def list_event_types(endpoint):
    return [event["type"].removeprefix("issue.") for event in endpoint.events]
