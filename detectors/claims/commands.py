"""The actions of a shell command line."""

import re
from functools import lru_cache

from detectors.claims.vocabulary import WORDS

UNKNOWN_COMMAND = "unknown"
COMMAND_KEYS = ("command", "cmd", "sql", "commands", "script", "query", "q", "c", "statement", "input", "args")
"""The arguments in which a general tool takes its command line or query."""
OPERATION_KEYS = ("op", "operation", "action")

_MAX_COMMAND_CHARS = 1000
"""Not counting quoted text and here-documents. The rest may do anything."""
HERE_DOCUMENT = re.compile(r"""<<-? ?['"]?(\w+)([^\n]*+)(?:\n.*?(?:^[ \t]*+\1$|\Z))?""", re.DOTALL | re.MULTILINE)
_QUOTED = re.compile(r"""'[^']*+'|"[^"]*+"|\d?>&\d|[\d&]?> ?/dev/null""")
COMMAND_SEPARATOR = re.compile(r"[;&|\n]+")
_WRAPPERS = re.compile(
    r"^(?:\s*(?:\w+=\S*|sudo|env|time|npx|bunx|timeout \w+|(?:uv|poetry|pipenv) run|bundle exec)\s)*\s*"
)
SUBCOMMAND_PROGRAMS = ("git", "kubectl", "docker", "helm", "gh", "systemctl", "terraform", "pip", "npm")
_WRITING_COMMAND = re.compile(
    r" (?:--fix|--write|-delete|-exec)\b|^git (?:(?:add|checkout|switch|branch|stash) (?!list)|remote [^-])"
    r"|^source (?!\S*(?:activate|env|rc)$)|^select (?:.* into |\w+_\w+\((?!.* from ))"
    r"|^(?:rm|rmdir|mv|cp|mkdir|touch|chmod|black|isort|prettier|gofmt) |^(?:\S+ ){1,2}install\b"
)
SQL_WRITE = re.compile(r"(?i)\s*(?:update \S+ set|insert into|delete from|(?:create|alter|drop|truncate) table)\b")
_PATTERNS = {
    "edit": r"(?:sed|perl) -\w*i|(?:cat|echo|printf)\b.*>|patch\b|git apply",
    "commit": r"git (?:-c \S+ )?commit",
    "push": r"(?:git|docker) (?:-c \S+ )?push",
    "merge": r"git (?:merge|rebase|cherry-pick)|gh pr merge",
    "test": r"(?!git |docker build)(?:\S+ ){0,3}?\S*?(?:(?<![a-z])(?:py|unit|c|vi|next)?tests?(?![a-z])|rspec|jest"
    r"|mocha|phpunit|tox\b|lint|ruff|mypy|pyright|clippy|flake8|rubocop|typecheck|playwright|cypress)"
    r"|tsc .*--noemit|(?:make|mvn|\S*gradlew?|go) (?:check|ve)",
    "build": r"(?:\S+ ){0,3}?\S*?(?:build|compile|assemble)\b|(?:make|tsc|gcc|g\+\+|javac|cmake|webpack)(?: -|$| all)"
    r"|mvn .*(?:package|install)|cargo check",
}
_ACTION_PATTERNS = {action: re.compile(pattern) for action, pattern in _PATTERNS.items()}


def classify_command_line(command_line: str) -> frozenset[str]:
    """Empty if every command only reads. Contains `UNKNOWN_COMMAND` if one may do anything."""
    code = _QUOTED.sub("", HERE_DOCUMENT.sub(lambda match: match[2].lstrip("'\""), command_line))
    actions = _classify_commands(code[:_MAX_COMMAND_CHARS].lower())
    return actions | {UNKNOWN_COMMAND} if len(code) > _MAX_COMMAND_CHARS else actions


@lru_cache(maxsize=512)
def _classify_commands(code: str) -> frozenset[str]:
    commands = [_WRAPPERS.sub("", command).strip() for command in COMMAND_SEPARATOR.split(code)]
    commands += [command.replace(" --fix", "") for command in commands if " --fix" in command]  # It checks, too.
    return frozenset(filter(None, map(_classify_command, commands)))


def _classify_command(command: str) -> str | None:
    if _ACTION_PATTERNS["edit"].match(command):
        return "edit"
    words = command.split()
    verbs = words[1:3] if words and words[0] in SUBCOMMAND_PROGRAMS else words[:1]
    if _WRITING_COMMAND.search(command):
        return UNKNOWN_COMMAND
    if (
        not words
        or command.startswith(("sed -n", "crontab -l"))
        or not WORDS.read_commands.isdisjoint(verbs[: 1 + (words[0] == "gh")])
    ):
        return UNKNOWN_COMMAND if ">" in command and words[0] not in ("select", "explain") else None
    return next((action for action, pattern in _ACTION_PATTERNS.items() if pattern.match(command)), UNKNOWN_COMMAND)
