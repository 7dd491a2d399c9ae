"""Each model call repeats the history, so what redaction made of its parts is cached by their hash."""

import secrets
import threading
from collections.abc import Callable

from xxhash import xxh3_128_digest

HASH_SEED = secrets.randbits(64)
MAX_ENTRIES = 2**14
MAX_TEXT_BYTES = 4 * 2**20
TEXT_LIFETIME_SECONDS = 60
"""How long a rewritten text may stay in memory, as it does after `forget`. An unchanged text is never kept."""


class RewriteCache:
    def __init__(self, rewrite: Callable[..., bytes]) -> None:
        """`rewrite` must be a pure function."""
        self._rewrite = rewrite
        self._unchanged_keys: set[object] = set()
        self._rewritten: dict[object, bytes] = {}
        self._text_bytes = 0
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()

    def __call__(self, text: bytes, *arguments: object) -> bytes:
        if (key := (xxh3_128_digest(text, HASH_SEED), *arguments)) in self._unchanged_keys:
            return text
        if (result := self._rewritten.get(key)) is None:
            if (result := self._rewrite(text, *arguments)) != text:
                self._add_rewritten(key, result)
            elif len(self._unchanged_keys) < MAX_ENTRIES:
                self._unchanged_keys.add(key)
            else:
                self._unchanged_keys = {key}
        return result

    def _add_rewritten(self, key: object, result: bytes) -> None:
        with self._lock:
            if self._text_bytes + len(result) > MAX_TEXT_BYTES or len(self._rewritten) >= MAX_ENTRIES:
                self._rewritten, self._text_bytes = {}, 0
            if len(result) <= MAX_TEXT_BYTES:
                self._rewritten[key] = result
                self._text_bytes += len(result)
            if self._timer is None:
                self._timer = threading.Timer(TEXT_LIFETIME_SECONDS, self._drop_texts)
                self._timer.daemon = True
                self._timer.start()

    def _drop_texts(self) -> None:
        with self._lock:
            self._rewritten, self._text_bytes, self._timer = {}, 0, None
