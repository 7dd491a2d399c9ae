"""Renders an event for PagerDuty's Events API v2."""

from typing import Any

from collector.exporters.webhooks.events import WITHDRAWAL, Event, describe_issue_event, format_source

_MAX_SUMMARY_LENGTH = 1024
_SEVERITIES = {"info": "info", "warn": "warning", "critical": "critical"}


def build_pagerduty_event(event: Event, routing_key: str) -> dict[str, Any]:
    """The id of the issue or the finding is the `dedup_key`, so its later events apply to the same alert."""
    data = event["data"]
    envelope = {"routing_key": routing_key, "dedup_key": data["id"]}
    if event["type"] in ("issue.resolved", WITHDRAWAL):
        return envelope | {"event_action": "resolve"}
    if event["type"].startswith("issue."):
        summary, _ = describe_issue_event(event)
    else:
        summary = ": ".join(filter(None, (format_source(data), data["detector"], data["summary"])))
    payload = {
        "summary": summary[:_MAX_SUMMARY_LENGTH],
        "source": data["service"] or "sidelong",
        "severity": _SEVERITIES[data["severity"]],
        "timestamp": event["timestamp"],
        "class": data["detector"],
        "custom_details": data,
    }
    return envelope | {
        "event_action": "trigger",
        "payload": payload | ({"component": data["agent"]} if data["agent"] else {}),
        "client": "Sidelong",
        "client_url": data["url"],
        "links": [{"href": data["url"], "text": "Open in Sidelong"}],
    }
