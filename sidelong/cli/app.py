"""The command line. Exit status: 0 for success, 1 for findings, 2 for invalid input or usage."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sidelong.cli import commands
from sidelong.logs import configure_logs
from sidelong_common.errors import UsageError
from storage.database import StorageError

# Pretty exceptions show local variables, which hold secrets and conversation content.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("sidelong"))
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Sidelong scores the path that an AI agent took, not only its last message."""
    configure_logs()


def _wrap_with_error_handler(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        try:
            command(**options)
        except (UsageError, StorageError) as error:
            for line in error.args:
                print(f"error: {line}", file=sys.stderr)
            raise typer.Exit(2) from None

    return run_command


def _register_commands() -> None:
    """Import only the requested command, because importing the others would slow start-up."""
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in set(sys.argv[1:2]).intersection(names) or names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        app.command(name)(_wrap_with_error_handler(getattr(module, f"run_{name}_command")))


_register_commands()
