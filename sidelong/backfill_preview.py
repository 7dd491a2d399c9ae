"""What `backfill --dry-run` reports: the findings that the detectors would add or withdraw, and their alerts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from collector.exporters.webhooks.settings import WebhookSettings
from detectors.contracts.unmatched import UnmatchedNames
from detectors.detector import pluralize
from scoring.history import LoadedSession, SessionHistory
from sidelong.config import Config
from storage import issues, results
from storage.issues import IssueState
from storage.results import EvaluationDelta
from trajectory.assembly.origins import select_finding_context
from trajectory.findings import SEVERITIES, get_severity_rank
from trajectory.issues import IssueKey

_MAX_LISTED_ISSUES = 30
_MAX_EXAMPLES = 3


@dataclass
class _IssueChange:
    finding_count: int = 0
    severity_rank: int = 0
    example_ids: list[str] = field(default_factory=list)
    selected_counts: Counter[str] = field(default_factory=Counter)
    """By endpoint, the findings that pass its `min_severity` and `where`."""


class BackfillPreview:
    def __init__(self, config: Config) -> None:
        self._webhooks, self._unmatched = config.webhooks, UnmatchedNames(config)
        self._raised: dict[IssueKey, _IssueChange] = {}
        self._withdrawn = Counter[IssueKey]()
        self._states: dict[str, IssueState] = {}
        self._session_count = 0

    async def evaluate_sessions(self, history: SessionHistory, session_ids: Sequence[str]) -> None:
        async def compare_findings(loaded: LoadedSession) -> None:
            async with history.database.begin_read() as connection:
                self._add_change(await results.preview_evaluation(connection, loaded.evaluation))

        async for _ in history.process_sessions(session_ids, "Evaluating", compare_findings):
            pass
        async with history.database.begin_read() as connection:
            states = await issues.load_states(connection, [key.id for key in self._raised])
        self._states = {state.id: state for state in states}

    def _add_change(self, change: EvaluationDelta) -> None:
        session = change.evaluation.session
        self._session_count += 1
        self._unmatched.add_session(session)
        self._withdrawn.update(map(IssueKey.from_finding, change.withdrawn))
        for finding in {finding.id: finding for finding in (*change.raised, *change.returned)}.values():
            issue = self._raised.setdefault(IssueKey.from_finding(finding), _IssueChange())
            issue.finding_count += 1
            issue.severity_rank = max(issue.severity_rank, rank := get_severity_rank(finding.severity))
            issue.example_ids = [*issue.example_ids, session.id][:_MAX_EXAMPLES]
            context = select_finding_context(session, finding)
            issue.selected_counts.update(
                webhook.endpoint
                for webhook in self._webhooks
                if rank >= get_severity_rank(webhook.min_severity) and webhook.where.matches(context, [finding])
            )

    def format_lines(self) -> Iterator[str]:
        finding_count = sum(issue.finding_count for issue in self._raised.values())
        yield (
            f"On the {pluralize(self._session_count, 'session')} with spans, the detectors would add "
            f"{pluralize(finding_count, 'new finding')} and withdraw {self._withdrawn.total()}."
        )
        ranked = sorted(self._raised.items(), key=lambda item: (-item[1].severity_rank, -item[1].finding_count))
        for key, issue in ranked[:_MAX_LISTED_ISSUES]:
            state = self._states.get(key.id)
            issue_text = f"{state.status} issue {key.id}" if state else "a new issue"
            yield f"  +{issue.finding_count} {SEVERITIES[issue.severity_rank]} {_describe_issue(key)}"
            yield f"     {issue_text}; for example {', '.join(issue.example_ids)}"
        for key, count in self._withdrawn.most_common(_MAX_LISTED_ISSUES):
            yield f"  -{count} {_describe_issue(key)}"
        if omitted_count := sum(max(0, len(keys) - _MAX_LISTED_ISSUES) for keys in (ranked, self._withdrawn)):
            yield f"  and {omitted_count} more"
        if finding_count and self._webhooks:
            yield "A backfill sends nothing. As live traffic, the new findings would send:"
            yield from (f"  {webhook.endpoint}: {self._describe_alerts(webhook)}" for webhook in self._webhooks)
        elif finding_count:
            yield "No alerts: no webhook is configured, or one names an environment variable that is not set."
        yield from (f"Note: {message}" for message in self._unmatched.list_messages())

    def _describe_alerts(self, webhook: WebhookSettings) -> str:
        finding_count, new_issue_count, existing_issue_count = 0, 0, 0
        for key, issue in self._raised.items():
            state, count = self._states.get(key.id), issue.selected_counts[webhook.endpoint]
            is_muted = state is not None and state.status == "muted"
            finding_count += count if webhook.format == "json" or not is_muted else 0
            new_issue_count += count > 0 and state is None
            existing_issue_count += count > 0 and state is not None and not is_muted
        existing_note = f", and up to {existing_issue_count} for existing issues" if existing_issue_count else ""
        descriptions = {
            "finding": pluralize(finding_count, "finding alert"),
            "issue": pluralize(new_issue_count, "issue alert") + existing_note,
        }
        return "; ".join(descriptions[kind] for kind in webhook.effective_events)


def _describe_issue(key: IssueKey) -> str:
    origin = "/".join(filter(None, (key.service, key.agent)))
    return f"{key.detector}: {key.title}" + (f" ({origin})" if origin else "")
