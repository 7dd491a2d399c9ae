"""Renders an event as a message for Slack's incoming webhooks."""

import html
from typing import Any

from collector.exporters.webhooks.events import WITHDRAWAL, Event, describe_issue_event, format_source

_MAX_SECTION_LENGTH = 3000
_MAX_DIGEST_LINES = 10


def build_slack_message(event: Event) -> dict[str, Any]:
    data = event["data"]
    if event["type"].startswith("digest"):
        title, lines = _describe_digest(data)
        url, label = (data["findings"] or data["withdrawn"])[0]["url"], "Open the first"
    elif event["type"].startswith("issue."):
        title, lines = describe_issue_event(event)
        url, label = data["url"], "Open the issue"
    else:
        title = ("Withdrawn, no longer holds: " if event["type"] == WITHDRAWAL else "") + _format_headline(data)
        lines, url, label = [data["summary"], f"Session {data['session_id']}"], data["url"], "Open the session"
    # Names come from traces. As plain text they cannot mention, link or format.
    text = html.escape("\n".join([title, *lines]), quote=False)[:_MAX_SECTION_LENGTH]
    link = {"type": "mrkdwn", "text": f"<{html.escape(url, quote=False)}|{label}>", "verbatim": True}
    return {
        "text": html.escape(f"{title}: {lines[0]}", quote=False)[:_MAX_SECTION_LENGTH],
        "mrkdwn": False,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}},
            {"type": "section", "text": link},
        ],
    }


def _describe_digest(data: dict[str, Any]) -> tuple[str, list[str]]:
    lines = [f"{group['count']} × {_format_headline(group)}" for group in data["groups"][:_MAX_DIGEST_LINES]]
    if unlisted_count := data["count"] - sum(group["count"] for group in data["groups"][:_MAX_DIGEST_LINES]):
        lines.append(f"{unlisted_count} others")
    withdrawn = data.get("withdrawn", [])[:_MAX_DIGEST_LINES]  # A digest stored by an earlier release has neither key.
    withdrawn_count = len(data.get("withdrawn_ids", []))
    lines += [f"Withdrawn: {_format_headline(finding)}, session {finding['session_id']}" for finding in withdrawn]
    counts = {"more findings": data["count"], "withdrawn": withdrawn_count}
    title = " and ".join(f"{count} {noun}" for noun, count in counts.items() if count)
    return f"{title}, folded by the rate limit", lines


def _format_headline(finding: dict[str, Any]) -> str:
    source = format_source(finding)
    return f"{finding['severity']}: {finding['detector']}{f' in {source}' if source else ''}"
