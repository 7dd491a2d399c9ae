"""The command line: one file per command, and terminal output."""

import gc
import importlib
import sys


def _import_structlog_without_rich() -> None:
    """It would spend a part of each start-up importing Rich, for tracebacks that the logs never use."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("structlog")
        finally:
            del sys.modules["rich"]


gc.set_threshold(20_000)  # Imports and parsing allocate many objects and few reference cycles.
_import_structlog_without_rich()
