import os
import sys
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sidelong.cli.options import ConfigFile, DatabaseOption
from sidelong.config_file import load_config
from sidelong_common.errors import UsageError

if TYPE_CHECKING:
    from sidelong.query_context import QueryContext
    from sidelong.web.views.sessions import SessionsQuery


def _declare_filter(metavar: str, help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help_text, rich_help_panel="Filters, as in the API")


def run_export_command(
    command_context: typer.Context,
    q: Annotated[str | None, _declare_filter("WORDS", "Has all of these words.", "--q", "--query", "-q")] = None,
    issue: Annotated[str | None, _declare_filter("ID", "Belongs to this issue.")] = None,
    since: Annotated[str | None, _declare_filter("WHEN", "A time, such as 2026-10-20, or an age, such as 7d.")] = None,
    until: Annotated[str | None, _declare_filter("WHEN", "Likewise, the end of the period.")] = None,
    evaluated_since: Annotated[str | None, _declare_filter("WHEN", "Was last evaluated from then.")] = None,
    service: Annotated[str | None, _declare_filter("NAME", "Has a turn of this service.")] = None,
    agent: Annotated[str | None, _declare_filter("NAME", "Has a turn of this agent.")] = None,
    version: Annotated[str | None, _declare_filter("NAME", "Has a turn of this agent version.")] = None,
    id_part: Annotated[str | None, _declare_filter("TEXT", "Its id contains this.")] = None,
    tool: Annotated[str | None, _declare_filter("NAME", "Called this tool.")] = None,
    failed_tool: Annotated[str | None, _declare_filter("NAME", "A call to this tool failed.")] = None,
    detector: Annotated[str | None, _declare_filter("NAME", "Has a finding of this detector.")] = None,
    category: Annotated[str | None, _declare_filter("NAME", "Has a finding with this root cause.")] = None,
    severity: Annotated[str | None, _declare_filter("LEVEL", "At least info, warn or critical; or none.")] = None,
    binding: Annotated[str | None, _declare_filter("NAME", "Has a score of this binding.")] = None,
    score: Annotated[str | None, _declare_filter("STATE", "passed, failed, queued, skipped or error.")] = None,
    min_score: Annotated[float | None, _declare_filter("NUMBER", "Has a score of at least this.")] = None,
    max_score: Annotated[float | None, _declare_filter("NUMBER", "Has a score of at most this.")] = None,
    feedback: Annotated[str | None, _declare_filter("OUTCOME", "negative, positive, any or none.")] = None,
    attribute: Annotated[list[str] | None, _declare_filter("KEY=GLOB", "Has this attribute. May be repeated.")] = None,
    config: ConfigFile = None,
    db: DatabaseOption = None,
) -> None:
    """Write the matching sessions to standard output as JSON lines, newest first."""
    from sidelong.cli.queries import run_view
    from sidelong.web.views.sessions import SessionsQuery

    filters = {key: value for key, value in command_context.params.items() if key in SessionsQuery.__struct_fields__}
    settings = load_config(config, {"db": db}, uses=["db"])
    try:
        run_view(settings, _write_lines, SessionsQuery, filters | {"attribute": attribute})
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # The flush at exit would fail again.
        if not isinstance(error, BrokenPipeError):  # As from `head`.
            raise UsageError(f"the export is incomplete: {error.strerror}") from error


async def _write_lines(context: "QueryContext", query: "SessionsQuery") -> None:
    from sidelong.session_export import generate_lines

    async with aclosing(generate_lines(context, query)) as lines:
        async for line in lines:
            sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
