"""Constructs the components between ingest and findings over one database. The caller starts the workers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from collector.evaluation.clock_skew import ClockSkewMonitor
from collector.evaluation.evaluator import Evaluator
from collector.evaluation.retention.worker import RetentionWorker, ScrubWorker
from collector.evaluation.scheduler import BatchScheduler, IsolatedScheduler
from collector.evaluation.search_indexer import SearchBacklogWorker
from collector.exporters.forwarding.forwarder import start_forwarders
from collector.exporters.notifier import Notifier, record_changes
from collector.exporters.prometheus.metrics import Metrics
from collector.exporters.webhooks.sender import WebhookSender, create_http_client
from collector.exporters.withdrawals import WithdrawalWorker
from collector.ingest.handler import IngestHandler
from collector.issues.alerts import Subscribers
from collector.issues.baselines import Check, record_checks
from collector.issues.upgrade import UpgradeWorker
from collector.issues.worker import IssueWorker
from detectors.engine import Engine
from sidelong.config import Config
from sidelong.engine_factory import create_engine_and_intake
from sidelong.logs import set_log_hash_key
from sidelong.query_context import QueryContext
from sidelong.web.links import build_issue_url, build_session_url
from sidelong_common.worker import Worker
from storage import judge_queue, metadata
from storage.database import Database
from storage.group_commit import GroupCommit
from storage.open_sessions import EvaluationWindow
from trajectory.findings import FAILED_SCORE

if TYPE_CHECKING:  # Judging is loaded only where something is assigned to a judge.
    from scoring.queue.workers import JudgeQueue


@dataclass(frozen=True)
class Pipeline(QueryContext):
    metrics: Metrics
    ingest: IngestHandler
    batch_scheduler: BatchScheduler
    senders: list[WebhookSender]
    judges: "JudgeQueue | None"
    workers: list[Worker]


@asynccontextmanager
async def open_pipeline(
    config: Config, database: Database, base_url: str, metrics: Metrics | None = None
) -> AsyncIterator[Pipeline]:
    set_log_hash_key(hash_key := await metadata.get_hash_key(database))
    engine, intake = create_engine_and_intake(config, hash_key)
    window = EvaluationWindow(config.quiet_window, config.max_wait)
    metrics = metrics or Metrics(config.metric_labels)
    finding_kinds = ((detector.name, severity) for detector in engine.detectors for severity in detector.severities)
    metrics.initialize_series(finding_kinds, (webhook.endpoint for webhook in config.webhooks))
    assigned = [assignment.name for assignment in config.list_assignments()]
    await database.run_transaction(partial(judge_queue.skip_unassigned_jobs, assigned=assigned))
    async with create_http_client() as client:
        senders = [WebhookSender(webhook, database, client, metrics) for webhook in config.webhooks]
        forwards_logs = any("logs" in destination.signals for destination in config.forward)
        subscribers = Subscribers.from_settings(config.webhooks, partial(build_issue_url, base_url))
        baseline_starts = await record_checks(database, _list_checks(config, engine))
        issue_worker = IssueWorker(database, subscribers, baseline_starts, senders, metrics)
        notifier = Notifier(senders, issue_worker, partial(build_session_url, base_url), forwards_logs, hash_key)
        forwarders = await start_forwarders(config.forward, database, client, metrics)
        retention = RetentionWorker(config.retention, database, metrics, forwarders, engine, window)
        async with _open_judge_queue(config, database, engine, notifier, metrics) as judges:
            runs_detectors, destinations = config.automatic.detectors, [forwarder.name for forwarder in forwarders]
            evaluator = Evaluator(
                database,
                engine,
                notifier,
                metrics,
                window,
                judges,
                runs_detectors,
                config.filter,
                destinations,
                config.turn_timeout,
            )
            isolated_scheduler = IsolatedScheduler(database, evaluator)
            batch_scheduler = BatchScheduler(database, evaluator, isolated_scheduler)
            store = GroupCommit(database, window, config.reading.max_spans)
            ingest = IngestHandler(
                intake, store, metrics, get_lag=lambda: max(batch_scheduler.lag, isolated_scheduler.lag)
            )
            metrics.refreshers = [forwarder.refresh_backlog_gauge for forwarder in forwarders]
            metrics.refreshers += [judges.metrics.refresh_gauges] if judges else []
            judge_workers = judges.workers if judges else ()
            workers: list[Worker] = [ClockSkewMonitor(database, window), ingest.retry_buffer, batch_scheduler]
            workers += [isolated_scheduler, *judge_workers, UpgradeWorker(database, engine, issue_worker)]
            workers += [issue_worker, issue_worker.escalation_worker, WithdrawalWorker(database, notifier)]
            workers += [*senders, *forwarders, retention, SearchBacklogWorker(database, engine), ScrubWorker(database)]
            yield Pipeline(config, database, engine, metrics, ingest, batch_scheduler, senders, judges, workers)


def _list_checks(config: Config, engine: Engine) -> dict[Check, object]:
    """The settings of each detector, contract and binding, with whether `serve` runs it."""
    runs_detectors = config.automatic.detectors
    return {
        **{(item.name, ""): (runs_detectors, config.detectors.get(item.name)) for item in engine.detectors},
        **{("contract", contract.name): contract for contract in config.contracts},
        **{(FAILED_SCORE, binding.name): (config.automatic.bindings, binding) for binding in config.bindings},
    }


@asynccontextmanager
async def _open_judge_queue(
    config: Config, database: Database, engine: Engine, notifier: Notifier, metrics: Metrics
) -> AsyncIterator["JudgeQueue | None"]:
    if not (assignments := config.list_automatic_assignments()):
        yield None
        return
    from scoring.queue.prometheus import JudgingMetrics
    from scoring.queue.workers import JudgeQueue
    from scoring.registry import JudgeRegistry
    from scoring.scheduler import ScoreScheduler

    async with JudgeRegistry(config) as registry:
        scheduler, judging_metrics = ScoreScheduler(registry, assignments), JudgingMetrics(metrics, assignments)
        yield JudgeQueue(
            database, engine, scheduler, notifier, judging_metrics, partial(record_changes, metrics=metrics)
        )
