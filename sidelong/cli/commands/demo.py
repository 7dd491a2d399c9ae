import logging
import signal
import sys
import tempfile
from contextlib import suppress
from typing import Annotated

import anyio
import msgspec
import typer

from sidelong.addresses import Address
from sidelong.config import Config
from sidelong.logs import configure_logs
from sidelong_common.settings import Duration


def run_demo_command(
    to: Annotated[
        str | None, typer.Option(metavar="URL", help="Only send the spans, to a sidecar's OTLP/HTTP address.")
    ] = None,
    stay: Annotated[
        bool | None, typer.Option("--stay/--no-stay", help="Keep the pages up afterwards. By default, on a terminal.")
    ] = None,
) -> None:
    """Start a sidecar, send it the spans of four scripted agents, and show what it finds."""
    from sidelong.cli.demo.runner import run_all_scripts

    configure_logs(logging.CRITICAL)
    if to is not None:
        run_all_scripts(to)
        return
    with tempfile.TemporaryDirectory() as directory, suppress(KeyboardInterrupt):
        ephemeral_addresses = dict.fromkeys(("grpc", "http", "metrics", "ui"), Address("127.0.0.1", 0))
        config = msgspec.structs.replace(
            Config(db=f"{directory}/demo.db", quiet_window=Duration(1)), **ephemeral_addresses
        )
        anyio.run(_run_demo, config, sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay)


async def _run_demo(config: Config, keep_running: bool) -> None:
    from sidelong.cli.demo.runner import print_findings, print_release_issue, run_all_scripts
    from sidelong.sidecar import run_sidecar

    async with run_sidecar(config) as sidecar:
        await anyio.to_thread.run_sync(run_all_scripts, sidecar.http)
        print(f"Waiting for {config.quiet_window:g} s of quiet. `sidelong serve` waits 60 s.\n")
        await print_findings(sidecar)
        issue_url = await print_release_issue(sidecar)
        print("\nFor your own agent, run `sidelong serve` and point its exporter at that.")
        if not keep_running:
            print(f"With --stay, the pages stay up: {issue_url}")
            return
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            print(f"The pages are up until Ctrl-C. A webhook would lead here: {issue_url}", flush=True)
            await anext(signals)
