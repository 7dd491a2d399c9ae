"""Reserved disk space beside a SQLite file. Deleting rows writes to the write-ahead log, so it needs space too."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MIN_RESERVE_BYTES = 2**20
_MAX_RESERVE_BYTES = 64 * 2**20


class DiskReserve:
    """The file's size is the only state, so every process on the database shares it."""

    def __init__(self, database_path: Path) -> None:
        self._path = Path(f"{database_path}-reserve")
        self.max_size = max(MIN_RESERVE_BYTES, min(_MAX_RESERVE_BYTES, shutil.disk_usage(self._path.parent).total // 4))

    def get_required_size(self, database_size: int) -> int:
        """Enough to rewrite the whole database, up to `max_size`. It grows in powers of two."""
        return min(self.max_size, max(MIN_RESERVE_BYTES, 1 << database_size.bit_length()))

    def get_free_space(self) -> int:
        usage = shutil.disk_usage(self._path.parent)
        return usage.free if usage.total else 2 * _MAX_RESERVE_BYTES  # Some file systems report no size.

    def ensure_size(self, size: int) -> bool:
        """Returns False unless half of `size` stays free after growing, so that readiness does not flap."""
        try:
            current_size = self._path.stat().st_size
        except FileNotFoundError:
            current_size = 0
        return current_size >= size or (current_size + self.get_free_space() >= 1.5 * size and self._allocate(size))

    def release_half(self) -> None:
        """The rest stays for the next failure, since another program may take the released space."""
        with suppress(OSError):
            os.truncate(self._path, self._path.stat().st_size // 2)

    def _allocate(self, size: int) -> bool:
        try:
            self._path.touch(0o600)
            block = os.urandom(MIN_RESERVE_BYTES)  # Some file systems compress zeros away.
            with self._path.open("ab") as file:
                while (missing_size := size - file.tell()) > 0:
                    file.write(block[:missing_size])
        except OSError:
            return False
        return True
