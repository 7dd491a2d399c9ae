import math
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import anyio
import typer

from detectors.detector import pluralize
from scoring.settings import Assignment
from sidelong.cli.options import ConfigFile, DatabaseOption, IgnoreBudget, get_assignment
from sidelong.cli.terminal import escape_for_terminal, show_progress_bar, write_output
from sidelong.config import Config
from sidelong.config_file import KeyGroup, load_config, require_judge_variables
from sidelong_common.errors import UsageError
from sidelong_common.settings import Duration
from storage import judge_stats, session_lists
from storage.search import Scope

if TYPE_CHECKING:
    from scoring.backfill import BackfillEstimate, BackfillResult

_TIME_HELP = "A time ago, such as 7d, or a date or time in ISO 8601, in UTC unless it has an offset."
_MAX_LISTED_REASONS = 5


def run_backfill_command(
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"Sessions last active from then. {_TIME_HELP}")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Sessions last active before then.")] = None,
    binding: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run this binding, or `analyst`. May be repeated.")
    ] = None,
    detectors: Annotated[bool, typer.Option("--detectors", help="Run the detectors.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the findings, alerts and cost.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before calling a judge.")] = False,
    ignore_budget: IgnoreBudget = False,
    config: ConfigFile = None,
    db: DatabaseOption = None,
) -> None:
    """Run detectors or bindings over stored sessions, and page nobody. With none named, run them all."""
    judge_key_groups: list[KeyGroup] = ["bindings", "analyst"] if binding or not detectors else []
    settings = load_config(config, {"db": db}, uses=["db", "detection", *judge_key_groups])
    period = _parse_time_option("--since", since, 0), _parse_time_option("--until", until, math.inf)
    if period[0] >= period[1]:
        raise UsageError("--since must be earlier than --until")
    requested_assignments = [get_assignment(name, settings.list_assignments()) for name in dict.fromkeys(binding or ())]
    assignments = requested_assignments if requested_assignments or detectors else settings.list_assignments()
    require_judge_variables(config, settings, [] if dry_run else assignments)
    run_detectors = detectors or not requested_assignments
    anyio.run(_run_backfill, settings, period, assignments, run_detectors, dry_run, yes, ignore_budget)


def _parse_time_option(flag: str, text: str | None, default: float) -> float:
    if text is None:
        return default
    with suppress(ValueError):
        parsed_time = datetime.fromisoformat(text.strip())
        return parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()
    with suppress(ValueError):
        if not text.strip().isdigit():  # A bare number may mean days, a year or a Unix time.
            return time.time() - Duration.parse(text)
    raise UsageError(f"{flag}: expected a time ago, such as 7d or 12h, or a date, such as 2026-10-20; got {text!r}")


async def _run_backfill(
    config: Config,
    period: tuple[float, float],
    assignments: list[Assignment],
    run_detectors: bool,
    dry_run: bool,
    is_confirmed: bool,
    ignore_budget: bool,
) -> None:
    from scoring.backfill import Backfill, BackfillAbortedError
    from scoring.history import open_history
    from sidelong.backfill_preview import BackfillPreview
    from sidelong.engine_factory import create_stored_engine

    async with open_history(
        config, config.db, partial(create_stored_engine, config), not ignore_budget, show_progress_bar
    ) as session_history:
        async with session_history.database.begin_read() as connection:
            session_ids = await session_lists.list_sessions_in_scope(
                connection, Scope(since=period[0], until=period[1])
            )
            spend_by_name = await judge_stats.load_daily_spend(connection)
        write_output(f"{pluralize(len(session_ids), 'session')} in the period.\n")
        automatic_names = [assignment.name for assignment in config.list_automatic_assignments()]
        backfill = Backfill(session_history, session_ids, assignments, run_detectors, automatic_names)
        estimates = await backfill.estimate_costs()
        for assignment in assignments:
            write_output(f"  {assignment.name}: {_format_estimate(estimates[assignment.name])}\n")
            spend = spend_by_name.get(assignment.name, judge_stats.Spend())
            if not ignore_budget and _exceeds_budget(estimates[assignment.name], assignment, spend):
                write_output(
                    "    That is more than is left of today's budget. The rest is skipped, unless --ignore-budget.\n"
                )
        if dry_run and run_detectors:
            await (preview := BackfillPreview(config)).evaluate_sessions(session_history, session_ids)
            write_output("".join(f"{escape_for_terminal(line)}\n" for line in preview.format_lines()))
        if dry_run:
            return
        if not is_confirmed and any(estimate.calls for estimate in estimates.values()):
            if not sys.stdin.isatty():
                raise UsageError("this would call a judge; add --yes to agree, or --dry-run for the estimate alone")
            if not typer.confirm("Continue?"):
                return
        try:
            _print_result_and_exit(await backfill.run())
        except BackfillAbortedError as error:
            raise UsageError(str(error)) from error


def _format_estimate(estimate: "BackfillEstimate") -> str:
    cost = "no price" if estimate.cost is None else f"about ${estimate.cost:,.4f}"
    cached = f"; {estimate.cached_count} already answered" if estimate.cached_count else ""
    queued = f"; {estimate.queued_count} queued, and left to serve" if estimate.queued_count else ""
    return f"{pluralize(estimate.calls, 'call')}, about {estimate.input_tokens:,} input tokens, {cost}{cached}{queued}"


def _exceeds_budget(estimate: "BackfillEstimate", assignment: Assignment, spent: judge_stats.Spend) -> bool:
    total = judge_stats.Spend(spent.calls + estimate.calls, spent.usd + (estimate.cost or 0))
    return estimate.calls > 0 and assignment.daily_budget.compute_used_ratio(total) > 1


def _print_result_and_exit(result: "BackfillResult") -> None:
    sessions, findings = pluralize(result.session_count, "session"), pluralize(result.new_finding_count, "new finding")
    write_output(f"Backfilled {sessions}: {findings}.\n")
    if result.outcome_counts:
        cost = f", for ${result.cost:,.4f}" if result.cost else ""
        cost += f"; {result.unpriced_count} with no price" if result.unpriced_count else ""
        write_output(
            f"Scores: {', '.join(f'{count} {name}' for name, count in sorted(result.outcome_counts.items()))}{cost}.\n"
        )
    for reason, count in result.unscored_counts.most_common(_MAX_LISTED_REASONS):
        write_output(f"  {count} not scored by {escape_for_terminal(reason)}\n")
    raise typer.Exit(int(bool(result.unscored_counts)))
