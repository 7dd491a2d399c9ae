"""Webhook payloads, as JSON events. They never quote a conversation."""

import hashlib
from collections import Counter
from datetime import UTC, datetime
from typing import Any, Literal

from storage.issue_queries import Issue
from trajectory.findings import Finding, Severity

Event = dict[str, Any]
IssueEventType = Literal["issue.created", "issue.regressed", "issue.escalated", "issue.resolved"]

WITHDRAWAL = "finding.withdrawn"

_MAX_LISTED_ITEMS = 20
_GROUP_KEYS = ("detector", "severity", "service", "agent")
_ISSUE_FIELDS = ("id", "title", "status", "detector", "subject", "service", "agent", "session_count")
_VERSION_FIELDS = ("first_version", "last_version", "fixed_version")
_ISSUE_HEADINGS = {"issue.created": "New", "issue.regressed": "Regressed", "issue.escalated": "Escalated"}


def compute_message_id(*parts: str) -> str:
    return "msg_" + hashlib.blake2b("\0".join(parts).encode(), digest_size=12).hexdigest()


def build_finding_event(finding: Finding, session_id: str, url: str, now: float, event_type: str = "finding") -> Event:
    return _build_event(event_type, now, finding.without_evidence() | {"session_id": session_id, "url": url})


def build_issue_event(
    event_type: IssueEventType,
    reason: str,
    issue: Issue,
    severity: Severity,
    url: str,
    now: float,
    rates: tuple[float, float] | None,
) -> Event:
    data = {name: getattr(issue, name) for name in (*_ISSUE_FIELDS, *_VERSION_FIELDS)}
    data |= {"first_seen": _format_time(issue.first_seen), "last_seen": _format_time(issue.last_seen)}
    data |= {"severity": severity, "reason": reason, "url": url}
    return _build_event(event_type, now, data | ({"rate": rates[0], "baseline_rate": rates[1]} if rates else {}))


def describe_issue_event(event: Event) -> tuple[str, list[str]]:
    """Returns a headline and at least one line of details."""
    data = event["data"]
    subject = f"{data['title']} in {source}" if (source := format_source(data)) else data["title"]
    if event["type"] == "issue.resolved":
        fix = f"Fixed in version {data['fixed_version']}" if data["fixed_version"] else "Marked as resolved"
        return f"Resolved: {subject}", [fix if data["reason"] == "user" else "No finding that caused the alert remains"]
    lines = [f"{data['session_count']} session{'' if data['session_count'] == 1 else 's'} since {data['first_seen']}"]
    if "rate" in data:
        lines.insert(0, f"{data['rate']:.1%} of recent sessions, up from {data['baseline_rate']:.1%}")
    if data["first_version"]:
        lines.append(f"First seen in version {data['first_version']}")
    if data["last_version"] not in (None, data["first_version"]):
        lines.append(f"Last seen in version {data['last_version']}")
    return f"{_ISSUE_HEADINGS[event['type']]} {data['severity']} issue: {subject}", lines


def format_source(data: dict[str, Any]) -> str:
    return " / ".join(filter(None, (data["service"], data["agent"])))


def build_digest_event(events: list[Event], now: float) -> Event:
    """Counts the findings and the withdrawals, and lists the first few of each. A `digest` always has a finding."""
    findings = [event["data"] for event in events if event["type"] != WITHDRAWAL]
    withdrawn = [event["data"] for event in events if event["type"] == WITHDRAWAL]
    groups = Counter(tuple(finding[key] for key in _GROUP_KEYS) for finding in findings)
    group_counts = [
        dict(zip(_GROUP_KEYS, group, strict=True), count=count)
        for group, count in groups.most_common(_MAX_LISTED_ITEMS)
    ]
    data = {"count": len(findings), "groups": group_counts, "findings": _summarize_findings(findings)}
    data |= {"withdrawn_ids": [finding["id"] for finding in withdrawn], "withdrawn": _summarize_findings(withdrawn)}
    return _build_event("digest" if findings else "digest.withdrawn", now, data)


def _summarize_findings(findings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in finding.items() if key != "span_ids"} for finding in findings[:_MAX_LISTED_ITEMS]
    ]


def _build_event(event_type: str, now: float, data: dict[str, Any]) -> Event:
    return {"type": event_type, "timestamp": _format_time(now), "data": data}


def _format_time(timestamp: float | None) -> str | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
