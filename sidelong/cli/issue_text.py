"""Issues as text for a terminal."""

from collections.abc import Iterable, Iterator

from collector.issues.suspects import Suspect
from detectors.detector import pluralize
from sidelong.cli.terminal import escape_for_terminal
from sidelong.issue_reports import IssueExample, IssueList, IssueReport, IssueSummary
from sidelong.web.filters import format_percent

_HEADER_ROW = ("ID", "SEVERITY", "STATUS", "SESSIONS", "LAST SEEN", "AGENT", "TITLE")
_MAX_PADDED_WIDTH = 40  # One long name must not push the other rows' titles off the screen.


def format_issue_list(issue_list: IssueList) -> str:
    rows: list[tuple[str, ...]] = [
        (
            issue.id,
            issue.severity,
            issue.status,
            f"{issue.session_count:,}",
            issue.last_seen or "",
            _format_agent(issue),
            issue.title,
        )
        for issue in issue_list.issues
    ]
    rows = [_HEADER_ROW, *rows] if rows else []
    widths = [min(max(map(len, column)), _MAX_PADDED_WIDTH) for column in zip(*rows, strict=True)]
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(issue_list.status_counts.items()))
    shown_note = f" Showing the first {len(issue_list.issues)}." if issue_list.total > len(issue_list.issues) else ""
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return _join_lines([*lines, f"Issues: {counts or 'none'}.{shown_note}"])


def format_issue_update(issue: IssueSummary) -> str:
    return _join_lines([f"{issue.id} is {_format_status(issue)}: {issue.title}"])


def format_issue_report(report: IssueReport) -> str:
    users = f", {pluralize(report.user_count, 'user')}" if report.user_count else ""
    fields = {
        "Id": report.id,
        "Status": _format_status(report),
        "Severity": report.severity,
        "Agent": _format_agent(report),
        "Sessions": f"{report.session_count:,} ({format_percent(report.share, 1)} of the agent's){users}",
        "First seen": " in ".join(filter(None, (report.first_seen, report.first_version))),
        "Last seen": " in ".join(filter(None, (report.last_seen, report.last_version))),
        "Page": report.url,
    }
    lines = [report.title, *(f"  {name:<10}  {value}" for name, value in fields.items() if value)]
    lines += ["", "What changed"]
    lines += [line for suspect in report.suspects for line in _format_suspect(suspect)] or [
        "  Nothing sets these sessions apart from the agent's others."
    ]
    for example in report.examples:
        lines += ["", *_format_example(example)]
    return _join_lines(lines)


def _format_suspect(suspect: Suspect) -> Iterator[str]:
    rate, baseline_rate = format_percent(suspect.rate, 1), format_percent(suspect.baseline_rate, 1)
    baseline = suspect.baseline_value or "the others"
    value = "this prompt" if suspect.dimension == "system_prompt" else suspect.value
    yield f"  {suspect.dimension}: {rate} of {value}, {baseline_rate} of {baseline}"
    yield from (f"    {line}" for line in (suspect.diff or "").splitlines())


def _format_example(example: IssueExample) -> Iterator[str]:
    yield f"Session {example.session_id}: {example.summary}"
    yield from (f"  {text}" for text in (*(evidence.note for evidence in example.evidence), example.reason) if text)
    yield f"  {example.url}"


def _format_agent(issue: IssueSummary) -> str:
    return "/".join(filter(None, (issue.service, issue.agent)))


def _format_status(issue: IssueSummary) -> str:
    if issue.status == "muted":
        return f"muted until {issue.muted_until or 'it escalates'}"
    return f"resolved in {issue.fixed_version}" if issue.status == "resolved" and issue.fixed_version else issue.status


def _join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{escape_for_terminal(line)}\n" for line in lines)
