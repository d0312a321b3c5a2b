"""Ending a job in which a rank does not answer a request to stop, and showing where that rank is."""

import math
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
PATIENCE_SECONDS = 60.0
_HEAD_START_SECONDS = 5.0
"""For a stuck rank to speak, before those that only wait for it."""
_ECHO_SECONDS = 0.5
"""A terminal and a launcher may each deliver the same Ctrl-C."""
_LOOK_EVERY_SECONDS = 0.5
_OVER = b"\0"
"""No signal's number. Closing the pipe would go unseen while a forked process holds it too."""


class HangDetector:
    """Python runs no signal handler while its main thread is in native code, so this one's thread reads a pipe."""

    def __init__(self, who: str, has_reason: Callable[[], bool], end: Callable[[], None]) -> None:
        self._who, self._has_reason, self._end = who, has_reason, end
        self._excuses = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """In the main thread."""
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        with ExitStack() as stack:
            stack.callback(os.close, reader)
            stack.callback(os.close, writer)
            (thread := threading.Thread(target=self._watch, args=[reader], daemon=True)).start()
            stack.callback(thread.join)
            stack.callback(os.write, writer, _OVER)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
            yield

    @contextmanager
    def excused(self) -> Iterator[None]:
        """For mpifed's own reading and writing, which may take long and must not be cut short."""
        self._excuses += 1
        try:
            yield
        finally:
            self._excuses -= 1

    def _watch(self, reader: int) -> None:
        is_signalled, interrupted_at, due = False, math.inf, math.inf
        while True:
            is_ready, now = select.select([reader], [], [], _LOOK_EVERY_SECONDS)[0], time.monotonic()
            numbers = os.read(reader, 64) if is_ready else b""
            if _OVER in numbers:
                return
            is_signalled |= any(number in SIGNALS for number in numbers)
            if signal.SIGINT in numbers:
                interrupted_at = min(interrupted_at, now)
                due = min(due, now) if now > interrupted_at + _ECHO_SECONDS else due
            if is_signalled or self._has_reason():
                due = now + PATIENCE_SECONDS if self._excuses else min(due, now + PATIENCE_SECONDS)
            if now >= due and self._told(is_overdue=now > due + _HEAD_START_SECONDS):
                self._end()
                return

    def _told(self, is_overdue: bool) -> bool:
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
        only_waits = any(
            Path(frame.filename).match("mpifed/parallel/world.py") and frame.name != "on_root" for frame in stack
        )
        if only_waits and not is_overdue:
            return False
        what = "waits here for a rank that does not answer" if only_waits else "is stuck here, and does not stop"
        lines = [*stack.format(), f"mpifed: {self._who}, {what}. The same command resumes from the last checkpoint.\n"]
        print("".join(lines), end="", file=sys.stderr, flush=True)
        return True
