import anyio

from sidelong.cli.options import ConfigFile, DatabaseOption
from sidelong.config_file import load_config


def run_mcp_command(config: ConfigFile = None, db: DatabaseOption = None) -> None:
    """Serve issues and sessions to a coding assistant, by MCP over standard input and output."""
    from sidelong.mcp.server import run_server

    anyio.run(run_server, load_config(config, {"db": db}, uses=["db", "detection", "links"]))
