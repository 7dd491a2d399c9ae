"""Whether a tool's result says that nothing was found."""

import re

NO_RESULTS = re.compile(
    r"\b(?:no|zero|0) (?:\w+ )?(?:results?|match(?:es|ing)?|hits)\b|\bno (?:\w+ ){1,3}(?:found|matche[sd])\b"
    r"|nothing (?:was )?(?:found|matche[sd])|found (?:no|nothing)\b|(?:not|n't) (?:find|match|return) any"
    r"|empty result|noresult"
)
"""For text in lower case. It holds in an error message too, where a bare "no" may start "no permission"."""
_EMPTY_VALUE = re.compile(
    r"""(?i)\W*+(?:null|none|404)?\W*+$|\W*+(?:\w+\W{1,3}(?:\[\]|0|null|"")\W*+)++$|\W*+(?:no|0|nothing|not found)\b"""
)
_MAX_VALUE_CHARS = 100
_MAX_MESSAGE_CHARS = 300


def is_empty_result(text: str) -> bool:
    if len(text) <= _MAX_VALUE_CHARS:
        return _EMPTY_VALUE.match(text) is not None
    return len(text) <= _MAX_MESSAGE_CHARS and NO_RESULTS.match(text.lower()) is not None
