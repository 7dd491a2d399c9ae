"""The active pipeline, and its replacement on reload while the listeners stay open."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import structlog
from msgspec.structs import replace

from collector.exporters.prometheus.metrics import Metrics
from collector.ingest.receivers.service import ReceiverService
from collector.ingest.redaction.values import Masker
from sidelong.addresses import Address
from sidelong.config import Config
from sidelong.pipeline import Pipeline, open_pipeline
from sidelong_common.errors import UsageError
from sidelong_common.worker import Worker
from storage import outbox
from storage.database import Database, StorageError

SHUTDOWN_GRACE_SECONDS = 3

_RESTART_ONLY_KEYS = ("db", "grpc", "http", "metrics", "ui", "metric_labels")
_RESTART_ONLY_RECEIVER_KEYS = ("tls", "max_request_size")

log = structlog.get_logger()


class ReloadablePipeline:
    pipeline: Pipeline
    service: ReceiverService

    def __init__(self, database: Database, bound_addresses: Mapping[str, Address]) -> None:
        """`bound_addresses` has the actual ports, which differ from the configuration's where it says port 0."""
        self._database, self._bound_addresses = database, bound_addresses
        self._exit_stack = AsyncExitStack()
        self._shutdown_tasks: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()

    async def start(self, config: Config) -> None:
        self._initial_config = config
        await self._start_pipeline(config, None)
        self.service = ReceiverService(config.receiver, self.pipeline.ingest, self.pipeline.metrics)
        self._reload_success_gauge = self.pipeline.metrics.get_gauge(
            "config_last_reload_successful", "0 while a broken file is ignored."
        )
        self._reload_success_gauge.set(1)

    async def stop(self) -> None:
        self._stopping.set()
        await asyncio.gather(self._exit_stack.aclose(), *self._shutdown_tasks)

    async def reload(self, load_new_config: Callable[[], Config]) -> None:
        """Keeps the active configuration if the new one fails to load or start."""
        try:
            config = self._preserve_restart_only_keys(load_new_config())
            await compile_secret_scanner(config)
            await self._start_pipeline(config, self.pipeline.metrics)
        except (UsageError, StorageError) as error:
            self._reload_success_gauge.set(0)
            log.error("the configuration was not reloaded, so the previous one remains active", why=list(error.args))
        except Exception:
            self._reload_success_gauge.set(0)
            log.exception("the configuration was not reloaded, so the previous one remains active")
        else:
            self.service.configure(config.receiver, self.pipeline.ingest)
            self._reload_success_gauge.set(1)
            log.info("the configuration was reloaded")

    def _preserve_restart_only_keys(self, new_config: Config) -> Config:
        initial_config = self._initial_config
        changed_keys = [
            key for key in _RESTART_ONLY_KEYS if str(getattr(new_config, key)) != str(getattr(initial_config, key))
        ]
        changed_keys += [
            f"receiver.{key}"
            for key in _RESTART_ONLY_RECEIVER_KEYS
            if getattr(new_config.receiver, key) != getattr(initial_config.receiver, key)
        ]
        if changed_keys:
            log.warning("these keys take effect at the next start", keys=changed_keys)
        receiver = replace(
            new_config.receiver, **{key: getattr(initial_config.receiver, key) for key in _RESTART_ONLY_RECEIVER_KEYS}
        )
        merged_config = replace(
            new_config, receiver=receiver, **{key: getattr(initial_config, key) for key in _RESTART_ONLY_KEYS}
        )
        merged_config.check_ui_is_private()
        return merged_config

    async def _start_pipeline(self, config: Config, metrics: Metrics | None) -> None:
        async with AsyncExitStack() as stack:
            active_config = replace(config, **self._bound_addresses)
            pipeline = await stack.enter_async_context(
                open_pipeline(active_config, self._database, active_config.base_url, metrics)
            )
            await _log_retention_and_backlog(pipeline)
            await stack.enter_async_context(self._run_workers(pipeline.workers))
            self._shutdown_tasks.add(shutdown_task := asyncio.create_task(self._exit_stack.aclose()))
            shutdown_task.add_done_callback(self._shutdown_tasks.discard)
            self.pipeline, self._exit_stack = pipeline, stack.pop_all()

    @asynccontextmanager
    async def _run_workers(self, workers: list[Worker]) -> AsyncIterator[None]:
        """After a reload, old workers finish their current job. At shutdown they get `SHUTDOWN_GRACE_SECONDS`."""
        running = asyncio.gather(*(worker.run() for worker in workers))
        try:
            yield
        finally:
            for worker in workers:
                worker.stop()
            stopping = asyncio.create_task(self._stopping.wait())
            futures: list[asyncio.Future[Any]] = [running, stopping]
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(running, SHUTDOWN_GRACE_SECONDS)


async def compile_secret_scanner(config: Config) -> None:
    await asyncio.to_thread(Masker(config.redaction, "").compile_scanner)


async def _log_retention_and_backlog(pipeline: Pipeline) -> None:
    log.info(f"keeping {pipeline.config.retention}")
    async with pipeline.database.begin_read() as connection:
        pending_counts = await outbox.count_backlog(connection)
    for endpoint in pending_counts.keys() - {webhook.endpoint for webhook in pipeline.config.webhooks}:
        message = "webhooks are pending for an endpoint that is not configured; to send them, give a webhook its name"
        log.warning(message, name=endpoint, pending=pending_counts[endpoint])
