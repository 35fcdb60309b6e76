"""glibc's allocator, set up for a process that runs for months. See mallopt(3)."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_SETTINGS = {
    # Each short-lived thread would leave its peak behind in another arena, and memory would creep up.
    _ARENA_MAX: 1,
    # Smaller blocks are kept for reuse, or every fetch would land on fresh pages.
    _MMAP_THRESHOLD: 16 << 20,
    _TRIM_THRESHOLD: 32 << 20,
}


def tune_allocator() -> None:
    """Call it before threads start."""
    if platform.libc_ver()[0] == "glibc":
        for setting in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(*setting)
