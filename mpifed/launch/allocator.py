"""Keeping freed memory in the process."""

import contextlib
import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt
_LARGEST_REUSED_BYTES = 2**28


def reuse_freed_memory() -> None:
    """glibc hands large blocks back at once, and then each step pays page faults for its temporaries."""
    with contextlib.suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 4 * _LARGEST_REUSED_BYTES)
        for size in (2**25, _LARGEST_REUSED_BYTES):  # an older glibc refuses the second
            mallopt(_MMAP_THRESHOLD, size)
