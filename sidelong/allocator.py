"""Settings of glibc's allocator. Another C library keeps its own."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_RETAINED_BYTES = 32 * 2**20


def use_single_arena() -> None:
    """Call it before any thread starts. By default each thread has an arena, whose free memory no other can reuse."""
    _set_option(_M_ARENA_MAX, 1)


def retain_freed_buffers() -> None:
    """By default each copy of a large request is returned to the kernel, and page faults take a third of the time."""
    _set_option(_M_TRIM_THRESHOLD, _RETAINED_BYTES)
    _set_option(_M_MMAP_THRESHOLD, _RETAINED_BYTES)


def _set_option(option: int, value: int) -> None:
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(option, value)
