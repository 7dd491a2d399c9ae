"""Runs the API's views from a command."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from sidelong.cli.terminal import escape_for_terminal
from sidelong.config import Config
from sidelong.query_context import QueryContext, open_query_context
from sidelong.web.parameters import Json, Parameters, RequestError, validate_fields
from sidelong_common.errors import UsageError

Result = TypeVar("Result")


def run_view(
    config: Config,
    view: Callable[[QueryContext, Parameters], Awaitable[Result]],
    parameters_type: type[Parameters],
    options: Json,
) -> Result:
    """`options` are validated as the API validates them. Those that are None are omitted. Raises UsageError."""

    async def run_in_context() -> Result:
        parameters = validate_fields(
            {key: value for key, value in options.items() if value is not None}, parameters_type
        )
        async with open_query_context(config) as context:
            return await view(context, parameters)

    try:
        return anyio.run(run_in_context)
    except RequestError as error:
        raise UsageError(escape_for_terminal(error)) from error
