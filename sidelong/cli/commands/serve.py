import gc
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any

import anyio
import typer

from sidelong.cli.options import ConfigFile, DatabaseOption
from sidelong.config import Config
from sidelong.config_file import load_config, reload_config, resolve_config_path
from storage.backends.factory import redact_database_url


def _build_address_option(description: str, default_port: str) -> Any:
    return typer.Option(metavar="HOST:PORT", help=f"Where to serve {description}. By default 127.0.0.1:{default_port}.")


def run_serve_command(
    config: ConfigFile = None,
    db: DatabaseOption = None,
    quiet_window: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Evaluate a session after this much silence. By default 60s.")
    ] = None,
    grpc: Annotated[str | None, _build_address_option("OTLP over gRPC", "4317")] = None,
    http: Annotated[str | None, _build_address_option("OTLP over HTTP", "4318")] = None,
    metrics: Annotated[str | None, _build_address_option("/metrics, /healthz and /readyz", "9464")] = None,
    ui: Annotated[str | None, _build_address_option("the pages and the API", "4380")] = None,
) -> None:
    """Receive spans, evaluate sessions, and report what is found."""
    flags = {"db": db, "quiet_window": quiet_window, "grpc": grpc, "http": http, "metrics": metrics, "ui": ui}
    reload = partial(reload_config, resolve_config_path(config), flags)
    backend_options = {"use_uvloop": find_spec("uvloop") is not None}
    anyio.run(_run_sidecar, load_config(config, flags), reload, backend_options=backend_options)


async def _run_sidecar(config: Config, load_new_config: Callable[[], Config]) -> None:
    from sidelong.allocator import retain_freed_buffers, use_single_arena
    from sidelong.reloading import compile_secret_scanner
    from sidelong.sidecar import run_sidecar

    use_single_arena()
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with run_sidecar(config) as sidecar:
            sys.setswitchinterval(0.001)  # An evaluator thread releases the GIL to the receivers sooner.
            retain_freed_buffers()
            gc.freeze()  # The garbage collector skips the objects allocated at start-up.
            print(
                f"Sidelong evaluates a session after {config.quiet_window:g} s of quiet.\n"
                f"  Database   {redact_database_url(config.db)}\n"
                f"  OTLP/gRPC  {sidecar.grpc}\n"
                f"  OTLP/HTTP  {sidecar.http}\n"
                f"  Metrics    {sidecar.metrics}/metrics\n"
                f"  Pages      {sidecar.ui}\n"
                "In your app, set the one that fits its exporter:\n"
                f"  OTEL_EXPORTER_OTLP_ENDPOINT={sidecar.http}  # HTTP\n"
                f"  OTEL_EXPORTER_OTLP_ENDPOINT={sidecar.grpc}  # gRPC",
                flush=True,
            )
            await compile_secret_scanner(config)  # A request that arrives meanwhile waits for it.
            while await anext(signals) == signal.SIGHUP:
                await sidecar.reloadable.reload(load_new_config)
