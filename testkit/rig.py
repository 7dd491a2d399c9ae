"""The real pipeline in the calling process, on a fake clock."""

from contextlib import asynccontextmanager

from prometheus_client import generate_latest

from sidelong.config import Config
from sidelong.pipeline import open_pipeline
from sidelong_common.validation import convert_settings
from storage import open_sessions, results
from storage.backends.factory import open_database
from testkit import databases
from testkit.process import sum_samples
from testkit.spans import serialize_request


class FakeClock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


class Rig:
    def __init__(self, pipeline, clock):
        self.pipeline, self.clock, self.database = pipeline, clock, pipeline.database

    async def send(self, spans, **options):
        return await self.pipeline.ingest("traces", "protobuf", serialize_request(spans, **options))

    async def advance_clock(self, seconds):
        """Move the clock, and do all the work that is then due."""
        self.clock.now += seconds
        for worker in self.pipeline.workers:
            while await worker.step():
                pass

    async def load_findings(self, session_id):
        async with self.database.begin_read() as connection:
            return (await results.load_results(connection, session_id))[0]

    async def is_open(self, session_id):
        async with self.database.begin_read() as connection:
            return await open_sessions.is_open(connection, session_id)

    async def query_rows(self, sql):
        async with self.database.begin_read() as connection:
            return await connection.execute(sql)

    def render_metrics(self):
        return generate_latest(self.pipeline.metrics.registry).decode()

    def get_metric(self, name, **labels):
        return sum_samples(self.render_metrics(), f"sidelong_{name}", **labels)


@asynccontextmanager
async def open_rig(directory, clock=None, **config):
    clock = clock or FakeClock()
    async with (
        open_database(databases.get_database_url(directory), clock=clock) as database,
        open_pipeline(convert_settings(config, Config), database, "http://sidelong.test") as pipeline,
    ):
        yield Rig(pipeline, clock)
