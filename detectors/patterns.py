"""Regular expressions from traces and contracts, matched by RE2 in linear time."""

from typing import Self

import re2


class Pattern:
    def __init__(self, text: str) -> None:
        """Raises ValueError."""
        options = re2.Options()
        options.log_errors = False
        try:
            self._compiled = re2.compile(text, options)
        except re2.error as error:
            raise ValueError(f"not valid RE2: {error.args[0].decode()}") from error
        self.text = text
        self.size: int = self._compiled.programsize

    @classmethod
    def parse(cls, value: object) -> Self:
        if not isinstance(value, str):
            raise ValueError("expected a regular expression, as text")
        return cls(value)

    def search(self, text: str) -> bool:
        return self._compiled.search(text.encode(errors="replace")) is not None  # Bytes need no offset conversion.

    def find_offset(self, text: str) -> int | None:
        """Returns the index at which the first match starts."""
        match = self._compiled.search(text)
        return match.start() if match else None

    def fullmatch(self, text: str) -> bool:
        return self._compiled.fullmatch(text) is not None
