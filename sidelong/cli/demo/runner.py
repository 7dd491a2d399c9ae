"""Sends the scripts' spans to a sidecar and prints its findings."""

from collections.abc import Sequence

import aiohttp
import anyio
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult

from sidelong import issue_reports
from sidelong.cli.demo.agent import run_script
from sidelong.cli.demo.release import SERVICE, generate_release_scripts
from sidelong.cli.demo.scripts import SCRIPTS
from sidelong.cli.report import TextReport
from sidelong.sidecar import RunningSidecar
from sidelong.web.views.stored import load_session
from sidelong_common.errors import UsageError
from storage.search import Scope


class _ResultRecordingExporter(OTLPSpanExporter):
    """The SDK only logs a failed export, so record the result for the demo to check."""

    succeeded = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        self.succeeded = result is SpanExportResult.SUCCESS
        return result


def run_all_scripts(url: str) -> None:
    scripts = [*generate_release_scripts(), *SCRIPTS]
    for script in scripts:
        run_script(script, exporter := _ResultRecordingExporter(f"{url.rstrip('/')}/v1/traces", timeout=5))
        if not exporter.succeeded:
            raise UsageError(
                f"{url} did not accept the spans. Is it a sidecar's OTLP/HTTP address, and the SDK enabled?"
            )
    print(f"Played {len(scripts)} sessions at {url} through the OpenTelemetry SDK.")


async def print_findings(sidecar: RunningSidecar) -> None:
    """Of `SCRIPTS`. They are sent last, so the release's sessions are then evaluated too."""
    report = TextReport()
    for script in SCRIPTS:
        while (stored := await load_session(sidecar.reloadable.pipeline, script.session_id)).is_open:  # noqa: ASYNC110
            await anyio.sleep(0.1)
        report.add(stored.evaluation)
    report.close()
    async with aiohttp.ClientSession(raise_for_status=True) as client:
        metrics_text = await (await client.get(f"{sidecar.metrics}/metrics")).text()
    print("\nPrometheus would have scraped:")
    for line in metrics_text.splitlines():
        if line.startswith("sidelong_findings_total") and not line.endswith(" 0.0"):
            print(f"  {line}")


async def print_release_issue(sidecar: RunningSidecar) -> str:
    """Returns the link to the issue that the release introduced."""
    pipeline, issues = sidecar.reloadable.pipeline, list[issue_reports.IssueSummary]()
    while not any(issue.severity == "critical" for issue in issues):
        await anyio.sleep(0.1)
        async with pipeline.database.begin_read() as connection:
            issues = (await issue_reports.list_issues(connection, sidecar.ui, "open", Scope(service=SERVICE))).issues
    async with pipeline.database.begin_read() as connection:
        report = await issue_reports.load_issue_report(connection, pipeline.engine, sidecar.ui, issues[0].id)
    assert report is not None
    print(f"\nA release of {report.service} introduced an issue, in {report.session_count} sessions:\n  {report.title}")
    for suspect in report.suspects:
        rates = f"{suspect.rate:.0%} of {suspect.value}, {suspect.baseline_rate:.0%} of {suspect.baseline_value}"
        changed_lines = [line for line in (suspect.diff or "").splitlines() if line.startswith(("-", "+"))]
        print(f"  {suspect.dimension.replace('_', ' ')}:" + ("\n    ".join(["", *changed_lines]) or f" {rates}"))
    return report.url
