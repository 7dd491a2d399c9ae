from typing import Annotated, Literal

import msgspec
import typer

from sidelong.cli.options import ConfigFile, DatabaseOption
from sidelong.cli.terminal import write_output
from sidelong.config_file import load_config
from sidelong_common.errors import UsageError

_STATUS_BY_ACTION = {"resolve": "resolved", "mute": "muted", "reopen": "open"}
_ACTION_BY_OPTION = dict.fromkeys(("status", "service", "agent", "since", "limit"), "list")
_ACTION_BY_OPTION |= {"mute_for": "mute", "fixed_version": "resolve"}


def run_issues_command(
    command_context: typer.Context,
    action: Annotated[Literal["list", "show", "resolve", "mute", "reopen"], typer.Argument()] = "list",
    issue_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="For every action but list.")] = None,
    status: Annotated[
        Literal["open", "resolved", "muted", "all"] | None, typer.Option(help="list: by default open.")
    ] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="list: of this service.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="list: of this agent.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="list: seen since a time or age, as in 7d.")] = None,
    limit: Annotated[int | None, typer.Option(help="list: by default 50.")] = None,
    mute_for: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="mute: such as 4h. By default until it escalates.")
    ] = None,
    fixed_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="resolve: the version with the fix. By default the newest.")
    ] = None,
    output_format: Annotated[Literal["text", "json"], typer.Option("--format", help="JSON is as in the API.")] = "text",
    config: ConfigFile = None,
    db: DatabaseOption = None,
) -> None:
    """List issues, or show, resolve, mute or reopen one. Safe beside a running sidecar."""
    from sidelong.cli import issue_text
    from sidelong.cli.queries import run_view
    from sidelong.web.views import issues

    options = {key: value for key in _ACTION_BY_OPTION if (value := command_context.params[key]) is not None}
    for parameter in command_context.command.params:
        if parameter.name in options and (expected_action := _ACTION_BY_OPTION[parameter.name]) != action:
            raise UsageError(f"{parameter.opts[0]} is an option of `sidelong issues {expected_action}`")
    if (issue_id is None) != (action == "list"):
        raise UsageError(f"`sidelong issues {action}` takes {'no' if issue_id else 'an'} issue id")
    settings = load_config(config, {"db": db}, uses=["db", "links"])
    result: msgspec.Struct
    if action == "list":
        result = issue_list = run_view(settings, issues.list_issues, issues.IssuesQuery, {"status": "open"} | options)
        text = issue_text.format_issue_list(issue_list)
    elif action == "show":
        result = report = run_view(settings, issues.get_issue, issues.IssueQuery, {"id": issue_id})
        text = issue_text.format_issue_report(report)
    else:
        options |= {"id": issue_id, "status": _STATUS_BY_ACTION[action]}
        result = issue = run_view(settings, issues.update_issue, issues.IssueUpdate, options)
        text = issue_text.format_issue_update(issue)
    write_output(text if output_format == "text" else msgspec.json.encode(result) + b"\n")
