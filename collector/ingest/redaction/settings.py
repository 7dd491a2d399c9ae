"""Settings of redaction."""

import re
from typing import Literal, Self

import re2

from sidelong_common.settings import Secret, Settings, Size


def compile_pattern(pattern: str) -> "re2._Regexp":
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


class Pattern(str):
    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, str) or not value:
            raise ValueError("expected a pattern, in quotes")
        try:
            compile_pattern(value)
        except re2.error as error:
            raise ValueError(f"not a valid RE2 pattern: {error.args[0].decode()}") from error
        return cls(value)


class Key(str):
    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, str) or not value.strip() or "," in value:
            raise ValueError("expected the name of one key; write several as [one, another]")
        return cls(value)


class RedactionSettings(Settings, frozen=True):
    patterns: dict[str, Pattern] = {}
    """RE2 patterns to mask, by name. If a pattern has a group, only the group is masked."""
    keys: tuple[Key, ...] = ()
    """Additional sensitive key suffixes, in any letter case."""
    keep_keys: tuple[Key, ...] = ()
    """Whole key names that are not treated as sensitive."""
    personal: tuple[Literal["email", "phone", "card", "iban", "ssn"], ...] = ()
    """Additional kinds of personal data to mask before storage."""
    keep_personal: tuple[Literal["card", "iban", "ssn"], ...] = ()
    """Kinds of account number to store unmasked."""
    hash_attributes: tuple[Key, ...] = ()
    """Attributes and JSON members, by exact name, whose values are replaced by their hash."""
    hash_key: Secret | None = None
    """The key of the masks' hash. By default a random key is stored in the database."""
    max_value_size: Size = Size(16 * 2**20)
    """Longer values are truncated."""

    def __post_init__(self) -> None:
        for name in self.patterns:
            if not re.fullmatch(r"[\w-]{1,64}", name):
                raise ValueError(f"the pattern name {name!r} may hold only letters, digits, _ and -")
