from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sidelong.cli.options import ConfigFile, DatabaseOption
from sidelong_common.errors import UsageError


def run_promote_command(
    session: Annotated[str | None, typer.Argument(metavar="[SESSION]", help="A session's id.")] = None,
    issue: Annotated[str | None, typer.Option(metavar="ID", help="Add a few diverse sessions of this issue.")] = None,
    count: Annotated[int | None, typer.Option(help="With --issue: how many. By default 3.")] = None,
    to: Annotated[Path, typer.Option(metavar="FILE", help="The .yaml or .jsonl file to add to.")] = Path("cases.yaml"),
    case_id: Annotated[str | None, typer.Option("--id", help="The case's id. By default the session's.")] = None,
    finding: Annotated[
        list[str] | None, typer.Option(metavar="DETECTOR", help="What must not recur. By default the most severe.")
    ] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="TAG", help="May be repeated.")] = None,
    keep_personal: Annotated[
        bool, typer.Option("--keep-personal", help="Mask only the personal data that `redaction` masks.")
    ] = False,
    traces: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Take the session from trace files, not the database.")
    ] = None,
    config: ConfigFile = None,
    db: DatabaseOption = None,
) -> None:
    """Add a failed session, or a few of an issue, to a file of golden cases."""
    from sidelong.cli.terminal import escape_for_terminal
    from sidelong.config_file import load_config
    from sidelong.gate.cases import promotion
    from sidelong.gate.cases.source_session import load_from_database, load_from_files

    if (session is None) == (issue is None):
        raise UsageError("name either a session or an --issue")
    if (case_id or finding or traces) if issue is not None else count is not None:
        raise UsageError("--id, --finding and --traces are for a session, and --count is for an --issue")
    settings = load_config(config, {"db": db}, uses=["detection", "filter"] if traces else ["detection", "db", "links"])
    if session is None:
        from sidelong.cli.queries import run_view
        from sidelong.gate.cases.issue_promotion import IssuePromotion, promote_issue

        options = {"issue_id": issue, "count": count, "tags": tag, "keep_personal": keep_personal}
        cases, existing_ids = run_view(settings, partial(promote_issue, file=to), IssuePromotion, options)
        for existing_id in existing_ids:
            print(escape_for_terminal(f"{to} has {existing_id} already."))
    else:
        source = load_from_files(session, traces, settings) if traces else load_from_database(session, settings)
        case = promotion.promote_session(
            *(source.evaluation, source.link, to, settings),
            case_id=case_id,
            findings=finding or (),
            tags=tag or (),
            scores=source.scores,
            keep_personal=keep_personal,
        )
        cases = [case]
    for case in cases:
        forbidden_note = f" It forbids {', '.join(case.forbidden_findings)}." if case.forbidden_findings else ""
        required_note = f" It must pass {', '.join(case.required_metrics)}." if case.required_metrics else ""
        print(escape_for_terminal(f"Added {case.id} to {to}.{forbidden_note}{required_note}"))
    for note in dict.fromkeys(note for case in cases for note in promotion.list_case_notes(case)):
        print(note)
