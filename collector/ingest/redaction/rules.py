"""Secrets that a pattern identifies. Patterns are RE2's, so that matching is linear in the text."""

import base64
import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from collector.ingest.redaction.settings import compile_pattern

_compile_cached = lru_cache(maxsize=1024)(compile_pattern)  # Most rules never match, so none compiles at start-up.


class Rule(NamedTuple):
    kind: str
    pattern: str
    """The first participating group is the secret, or the whole match if there is no group."""
    hint: str | None = None
    """Matches the serialised request wherever `pattern` could match a value. By default, `pattern` itself."""
    accept: Callable[[str], bool] | None = None

    def get_hints(self) -> tuple[str, ...]:
        return (self.hint or self.pattern,)

    def find_ranges(self, text: bytes, label: str) -> Iterator[tuple[int, int]]:
        for match in _compile_cached(self.pattern).finditer(text):
            group = next((index for index, value in enumerate(match.groups(), 1) if value is not None), 0)
            secret = match[group].decode(errors="replace")
            if secret and (self.accept is None or self.accept(secret)):
                yield match.span(group)


# Escapes count as the start of a word, since text that is not whole JSON is scanned as it is.
WORD_START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|%[0-9A-Fa-f]{2})"
_SLASHES = r":(?:\\*/){2}"
_ESCAPE = r"\\+[u/]"  # Some JSON encoders escape all that is not ASCII, or any of / + = & ' < >.
_WHITESPACE = r"(?:\s|\\+[nrt])+"
_SHELL_ARGUMENT = r"""(?:'([^'\n]+)'|\\*"([^"\\\n]+)\\*"|([^\s"'`\\;|&<-][^\s"'`\\;|]*))"""
_OTHER_ARGUMENTS = r"(?: (?:[^\n|;&\\]|\\+[^n\\]|\\\\+n)*?)?"
_TOKEN = r"""(?:\\*["']|[`*“‘])*([\w.~+/=-]{5,}[\w=])"""
_KEY_NAME = (
    r"(?i:(?:api|secret|access|private|licen[cs]e|subscription)[ _-]?key|(?:api|client|app|webhook) secret"
    r"|(?:api|access|auth|refresh|bot|my) token)"
)
_KEY_OWNER = r"(?: (?:for|to|of|on)(?: [\w.@-]+){1,3})?"

_PLACEHOLDER = re.compile(
    r"(?i)null|none|true|false|undefined|[*•x.…]*|\$\{?\w+\}?|\$\(.*|<[\w -]+>|\{\{? ?[a-z_.]+ ?\}\}?|\[[a-z_ -]+\]"
    r"|your[a-z_-]*(?:key|token|secret|password|here)"
)
_SLUG = re.compile(r"(?:(?:[A-Za-z][a-z]{0,15}+|[A-Z]{2,12}+|v?\d{1,4}+)(?:[_./-]++|$))+")
_PUBLIC_KEY_PREFIXES = ("pk_live_", "pk_test_", "pk-lf-", "pk.eyJ", "phc_", "sb_publishable_")


def _create_word_rule(kind: str, pattern: str, hint: str | None = None) -> Rule:
    """On the wire a length precedes each text, and may look like a letter. So the hint has no boundary."""
    return Rule(kind, f"{WORD_START}({pattern})", hint or pattern)


def _create_option_rule(command: str, option: str) -> Rule:
    """For a password that follows `option` on the command line of `command`."""
    pattern = f"{WORD_START}(?:{command}){_OTHER_ARGUMENTS} {option}{_SHELL_ARGUMENT}"
    return Rule("secret", pattern, f"(?:{command}) ", _is_password_argument)


def is_placeholder(text: str) -> bool:
    """Whether `text` is a variable reference, a filler or a public key, rather than a secret."""
    return bool(_PLACEHOLDER.fullmatch(text)) or text.startswith(_PUBLIC_KEY_PREFIXES)


def looks_random(text: str) -> bool:
    """Whether `text` is neither a word nor a placeholder."""
    return not is_placeholder(text) and not re.fullmatch(r"[^\W\d_][a-zà-ÿ’-]{0,19}|[A-Z]{1,10}|\W*", text)


def is_generated(text: str) -> bool:
    """Whether `text` is neither a filler such as `xxxx` nor words and small numbers, as in `release-notes-2`."""
    return bool(text.strip("xX0_.-")) and not (_SLUG.fullmatch(text) and re.search("[A-Za-z]{3}", text))


def decode_base64_prefix(text: str) -> bytes:
    """Decodes the start of `text`. Returns no bytes if it is not base64."""
    try:
        return base64.b64decode(text[:256] + "=" * (-len(text[:256]) % 4), validate=True)
    except ValueError:
        return b""


def _is_token(text: str) -> bool:
    is_mixed = re.search(r"\d", text) or len(re.findall("[A-Z]", text)) * 4 > len(text) >= 16
    return bool(is_mixed) and is_generated(text) and not is_placeholder(text) and ".." not in text


def _is_password_argument(text: str) -> bool:
    """`docker run --name mysql -p3306:3306` and `find /var/lib/mysql -print` have no password."""
    return not is_placeholder(text) and not re.fullmatch(r"[\d.]+(?::\d+)+|rint[0f]?|erm|ath|rune", text)


def _is_not_port(text: str) -> bool:
    return not re.match(r"\d+[?#,/]", text)


_TOKEN_RULES = (
    _create_word_rule("openai_key", r"sk-(?:(?:proj|svcacct|admin|None)-[\w-]{10,}|[\w-]*[A-Za-z0-9]{16}[\w-]*)"),
    Rule("aws_key", r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16,}"),
    Rule(  # The secret access key has no prefix, but follows its id, as in the console's CSV file.
        "aws_secret",
        r"""A[KS]IA[A-Z0-9]{16}(?:(?s:.){0,40}?(?:[\s,;:|"'`]|\\[nt]))([A-Za-z0-9+/]{40})(?:[^\w+/=]|$)""",
        "A[KS]IA[A-Z0-9]{16}",
        lambda text: not re.fullmatch("[0-9a-f]+|[a-z/]+", text),
    ),
    Rule("github_token", r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}"),
    Rule("google_key", r"AIza[\w-]{35}", "AIza"),
    _create_word_rule("airtable_token", r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}", r"pat[A-Za-z0-9]{14}\.[0-9a-f]{4}"),
    _create_word_rule("azure_secret", r"[\w~.]{3}\dQ~[\w~.-]{30,33}[\w~-]", r"\dQ~"),
    _create_word_rule("azure_secret", r"[A-Za-z0-9+/]{52}JQQJ9[A-Za-z0-9+/]{19,}=*", "JQQJ9"),
    _create_word_rule("discord_token", r"[MNO][\w-]{23,27}\.[GXY][\w-]{5}\.[\w-]{27,}", r"\.[GXY][\w-]{5}\.[\w-]{27}"),
    _create_word_rule("mailchimp_key", r"[0-9a-f]{32}-us\d\d?", r"[0-9a-f]{4}-us\d"),
    _create_word_rule("resend_key", r"re_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}", r"re_[A-Za-z0-9]{8}_[A-Za-z0-9]{24}"),
    Rule("telegram_token", r"\d{8,12}:AA[\w-]{32,}", r"\d:AA"),
    _create_word_rule("terraform_token", r"[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,}", r"\.atlasv1\."),
    Rule("jwt", r"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]*", r"\.eyJ"),
    Rule(
        "private_key",
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:[\w\s+/=:,.]|-\w|\\+[nr/])*(?:-----END [A-Z0-9 ]*-----)?",
        hint="PRIVATE KEY",
    ),
    Rule(  # PEM in base64, as in a kubeconfig or a Kubernetes Secret.
        "private_key",
        r"LS0tLS1CRUdJTi[A-Za-z0-9+/=]+",
        "LS0tLS1CRUdJTi",
        lambda text: b"PRIVATE KEY" in decode_base64_prefix(text[:64]),
    ),
)

_URL_RULES = (
    Rule("slack_token", r"hooks\.slack\.com\\*/(?:services|workflows|triggers)\\*/([\w/]{20,})", r"hooks\.slack\.com"),
    Rule("discord_token", r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{30,})", r"discord(?:app)?\.com\\*/api"),
    Rule("teams_webhook", r"\.office\.com/webhookb2/[\w@-]+/IncomingWebhook/([\w/-]{32,})", "IncomingWebhook"),
    Rule(
        "signed_url",
        r"""(?:[?&;]|\\u0026)(?i:sig|signature|x-(?:amz|goog)-(?:signature|credential|security-token))"""
        r"""=([^\s"'`\\&<>;,)\]]{15,}[\w=])""",
        r"(?:[?&;]|u0026)(?i:sig(?:nature)?[=\\]|x-(?:amz|goog)-)",
    ),
    Rule(
        "secret",
        rf"""{_SLASHES}[^\s:/"'\\]*:([^\s/"\\]+|[^\s@"\\]+)@""",
        hint=rf"""{_SLASHES}(?:[^\s:/"'\\]|\\+u)*:(?:[^\s"\\]|{_ESCAPE})+@""",
        accept=_is_not_port,
    ),
    Rule("secret", rf"{_SLASHES}([A-Za-z0-9_-]{{20,}})@"),
    Rule("secret", r"""\w:([^\s:"'\\]+)@(?:tcp|unix)\(""", r"@(?:tcp|unix)\(", _is_password_argument),  # Go's MySQL DSN
    Rule("secret", r"""jdbc:oracle:\w+:\w+/([^\s@"'\\]+)@""", "jdbc:oracle:", _is_password_argument),
)

_COMMAND_RULES = (
    Rule(
        "secret",
        r""" (?:-u|--user|--proxy-user)[ =]\\*["']?[^\s:"']+:([^\s"'\\]+)""",
        hint=r" (?:-u|--user|--proxy-user)[ =\\]\S+:",
        accept=lambda text: not text.isdigit(),
    ),
    _create_option_rule("curl", r"-[a-zA-Z]*u ?[\w.@-]*:")._replace(hint=r"curl [^\n]*u ?[\w.@-]*:"),
    _create_option_rule("mysql(?:dump|admin|import|check|sh)?|mariadb(?:-dump|-admin)?", "-p"),
    _create_option_rule("(?:docker|podman|nerdctl|buildah|skopeo|oras|registry|acr|az|oc|cf) login", "-p[ =]?"),
    _create_option_rule("mongo(?:sh|dump|restore|export|import)", "-p ?"),
    _create_option_rule("redis-cli|valkey-cli", "(?:-a|--pass) "),
    _create_option_rule("sqlcmd|mosquitto_[ps]ub|unzip", "-P ?"),
    _create_option_rule("ldap(?:search|add|modify|delete|whoami)", "-w ?"),
    _create_option_rule("smbclient", r"-U ?[^\s%]+%"),
    _create_option_rule("keytool", "-(?:store|key)pass "),
    _create_option_rule("openssl", "-pass(?:in|out)? pass:"),
    Rule(
        "secret",
        rf"""(?:echo(?: -n)?|printf(?: \\*["']?%s\\*["']?)?) {_SHELL_ARGUMENT} ?\|[^\n|;]* --password-stdin""",
        "--password-stdin",
        _is_password_argument,
    ),
    Rule("secret", rf"sshpass(?: -v)? -p ?{_SHELL_ARGUMENT}", "sshpass ", _is_password_argument),
    Rule(
        "secret",
        rf"config(?:ure)? set \S*(?i:secret_access_key|token|password|api_?key) {_SHELL_ARGUMENT}",
        "config(?:ure)? set ",
        _is_password_argument,
    ),
    Rule("secret", r"(?i:identified(?: with \w+)? by) '([^'\n]+)'", r"(?i:identified (?:with \w+ )?by) ['\\]"),
)

_NETRC_VALUE = r"""(?:\\*"([^"\\\n]+)|([^\s"\\]+))"""
_FILE_RULES = (
    Rule(
        "secret",
        rf"(?:machine \S+|(?m:^)default){_WHITESPACE}login[ \t]+[^\s\\]+{_WHITESPACE}(?:account \S+{_WHITESPACE})?"
        rf"password[ \t]+{_NETRC_VALUE}|machine \S+{_WHITESPACE}password[ \t]+{_NETRC_VALUE}{_WHITESPACE}login ",
        rf"(?:machine \S+|default){_WHITESPACE}(?:login|password)",
        _is_password_argument,
    ),
    Rule(  # AWS's CSV file for a console user: name,password,sign-in URL
        "secret",
        r",([^\s,]+),https://[\w-]+\.signin\.aws\.amazon\.com",
        r"\.signin\.aws\.amazon\.com",
        _is_password_argument,
    ),
    Rule(  # .pgpass: host:port:database:user:password
        "secret",
        r"""[\w*]:(?:\d?[56]4[34]\d|6543|26257|\*):[A-Za-z_*][\w-]*:[A-Za-z_*][\w.@-]*:"""
        r"""((?:[^\s:"'\\]|\\:)+)(?:[\s"'\\]|$)""",
        r":(?:\d?[56]4[34]\d|6543|26257|\*):[A-Za-z_*]",
        _is_password_argument,
    ),
)

_PROSE_RULES = (
    Rule(
        "secret", r"(?i:bearer)(?: +|%20)([\w.~+/=-]{5,}[\w=])", r"(?i:bearer)(?: +|%20)[\w.~+/=\\-]{6}", looks_random
    ),
    Rule(
        "secret",
        rf"{_KEY_NAME}{_KEY_OWNER}(?: is| was|:|'s)(?: now)?:?{_WHITESPACE}{_TOKEN}",
        rf"{_KEY_NAME}(?: (?:is|was|for|to|of|on)[ :\\\n]|[:'\\])",
        _is_token,
    ),
    Rule(  # A weaker label needs a longer value.
        "secret",
        rf"(?:{_KEY_NAME},?|(?i:(?:the|your|our|my|my \w+) (?:token|secret) is|my(?: \w+)? key is):?) {_TOKEN}",
        rf"""(?:{_KEY_NAME},?|(?i: (?:token|secret|key) is):?) [\w.~+/=\\"'`*\x80-\xff-]{{16}}""",
        lambda text: len(text) >= 16 and _is_token(text) and not text.startswith("0x"),
    ),
    Rule(
        "secret",
        r"(?i:password(?: (?:for|to|of|on)(?: [\w.@-]+){1,3} is| (?:was|has been) (?:changed|reset|set|updated) to)"
        r"|(?:change|set|update)d? (?:\w+ ){0,3}password to):? "
        r"""(?:\\*["']|[`*])*([^\s"'`\\]{5,}[^\s"'`\\.,;*)])""",
        r"(?i:password (?:for|to|of|on|was|has been)[ :])",
        lambda text: looks_random(text) and not text.startswith("http"),
    ),
)

SECRET_RULES = (*_TOKEN_RULES, *_URL_RULES, *_COMMAND_RULES, *_FILE_RULES, *_PROSE_RULES)


MIN_DISTINCTIVE_PREFIX_LENGTH = 5
MAX_HINT_BODY_LENGTH = 8  # Longer repeats triple the compile time.

_CHARACTER_CLASSES = {
    "hex": "0-9a-fA-F",
    "base62": "A-Za-z0-9",
    "base64url": r"\w-",
    "base64": r"\w+/=-",
    "dotted": r"\w.-",
}


class TokenFormat(NamedTuple):
    kind: str
    prefix: str
    alphabet: str
    min_length: int


def load_token_formats() -> Iterator[TokenFormat]:
    """Reads `token_formats.toml`."""
    for kind, formats in tomllib.loads(files(__package__).joinpath("token_formats.toml").read_text()).items():
        for prefixes, alphabet, min_length in formats:
            yield from (TokenFormat(kind, prefix, alphabet, min_length) for prefix in prefixes.split())


@cache
def load_token_rules() -> tuple[Rule, ...]:
    return tuple(map(_create_token_rule, load_token_formats()))


def _create_token_rule(token_format: TokenFormat) -> Rule:
    kind, prefix, alphabet, min_length = token_format
    characters = _CHARACTER_CLASSES[alphabet]
    last_character = r"[\w-]" if alphabet == "dotted" else f"[{characters}]"  # A full stop ends the sentence.
    hint = re.escape(prefix).replace("/", r"\\*/")
    if len(prefix) < MIN_DISTINCTIVE_PREFIX_LENGTH or re.fullmatch("[a-z]+_", prefix):
        # Alone, such a prefix would match ordinary text.
        escape = r"\\" if alphabet == "base64" else ""
        hint += f"[{escape}{characters}]{{{min(min_length, MAX_HINT_BODY_LENGTH)}}}"
    return Rule(
        kind,
        f"{WORD_START}({re.escape(prefix)}[{characters}]{{{min_length - 1},}}{last_character})",
        hint,
        lambda token: is_generated(token.removeprefix(prefix)),
    )
