"""Keeping freed memory in the process."""

import contextlib
import ctypes

# glibc's numbers for the parameters of mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
LARGEST_REUSED_BYTES = 2**28
_LARGEST_IN_OLD_GLIBC = 2**25


def reuse_freed_memory() -> None:
    """Stop glibc from handing large blocks back at once, which costs each step page faults for its temporaries."""
    with contextlib.suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 4 * LARGEST_REUSED_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_IN_OLD_GLIBC)
        mallopt(_M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)  # an old glibc refuses this, and keeps the value above
