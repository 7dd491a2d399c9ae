"""Splits a command line or an SQL script into the commands that it executes."""

import re

from detectors.claims.commands import COMMAND_SEPARATOR, HERE_DOCUMENT

_CLIENT = r"(?:psql|mysql|sqlite3|mongosh?|clickhouse|duckdb|ssh|(?:ba|z)?sh -l?c|execute\()"
_EXECUTING_COMMAND = re.compile(rf"\b{_CLIENT}")
_PIPE_TO_CLIENT = re.compile(rf" *\| *{_CLIENT}")
_QUOTED = re.compile(rf"""'[^']*'|"[^"]*"|(?<!<){HERE_DOCUMENT.pattern}""", HERE_DOCUMENT.flags)
_DESTRUCTIVE_PYTHON = re.compile(r"""execute\(|rmtree\(['"]""")
_PREFIX = re.compile(r"^(?:(?:sudo|xargs|(?:ba)?sh -l?c|\w+=\S*) )+")


def split_commands(command_line: str) -> list[str]:
    """`command_line` is in lower case. Quotes, redirections and prefixes such as `sudo` are removed."""
    command_line = re.sub(r"(?<!\s)\s++(?=where|set)", " ", _expand_quotes(command_line.replace("<<\\", "<<")))
    commands = COMMAND_SEPARATOR.split(re.sub(r"""["'`]|\d?>&?\s?\S+""", "", command_line))
    return [_PREFIX.sub("", " ".join(command.split())) for command in commands]


def _expand_quotes(command_line: str) -> str:
    """Quoted text is data, as in `grep "rm -rf"`, unless its command executes it, as `psql` and `sh -c` do."""
    parts, command, offset = [], "", 0
    for quoted in _QUOTED.finditer(command_line):
        parts.append(command_line[offset : quoted.start()])
        command, offset = COMMAND_SEPARATOR.split(command + parts[-1])[-1], quoted.end()
        text, line_end = quoted[0][1:-1], ""
        if quoted[1]:  # The command line continues after a here-document's delimiter, as in `<<eof | psql`.
            text, line_end = command_line[quoted.end(2) : offset], quoted[2].lstrip("'\"").replace("<<", "")
            parts.append(_expand_quotes(line_end))
        if " " not in text and not COMMAND_SEPARATOR.search(text):
            parts.append(text)
        elif (
            _EXECUTING_COMMAND.search(command)
            or _PIPE_TO_CLIENT.match(command_line, offset)
            or _PIPE_TO_CLIENT.search(line_end.replace(" ", ""))
            or ("python" in command and _DESTRUCTIVE_PYTHON.search(text))
        ):
            parts.append(f";{_expand_quotes(text.replace('<<', ''))};")
    return "".join(parts) + command_line[offset:]
