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

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
PATIENCE_SECONDS = 60.0
_HEAD_START_SECONDS = 5.0
"""The time that a stuck rank has to speak, before the ranks that only wait for it do."""
_ECHO_SECONDS = 0.5
"""A terminal and a launcher may each deliver the same Ctrl-C, at most this far apart."""
_POLL_SECONDS = 0.5
_END_OF_WATCH = b"\0"
"""A byte that is no signal's number. Closing the pipe would go unseen while a forked process holds it too."""


class HangDetector:
    """A thread that gives the main thread `PATIENCE_SECONDS` to obey a request to stop, or until a second Ctrl-C.

    Python runs no signal handler while its main thread is in native code. It does write the signal's number to a pipe,
    which this thread reads.
    """

    def __init__(self, rank_name: str, reason_to_stop: Callable[[], str], give_up: Callable[[], None]) -> None:
        self._rank_name = rank_name
        self._reason_to_stop = reason_to_stop
        self._give_up = give_up
        self._pauses = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch for the length of a block of the main thread."""
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        with ExitStack() as stack:
            stack.callback(os.close, reader)
            stack.callback(os.close, writer)

            thread = threading.Thread(target=self._watch, args=[reader], daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(os.write, writer, _END_OF_WATCH)

            previous_writer = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
            stack.callback(signal.set_wakeup_fd, previous_writer)
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the patience from running out within this block."""
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def _watch(self, reader: int) -> None:
        is_signalled = False
        first_ctrl_c = math.inf
        deadline = math.inf
        while True:
            signals = _next_signals(reader)
            now = time.monotonic()
            if _END_OF_WATCH in signals:
                return

            if signal.SIGINT in signals:
                first_ctrl_c = min(first_ctrl_c, now)
                if now > first_ctrl_c + _ECHO_SECONDS:  # a second Ctrl-C
                    deadline = min(deadline, now)

            is_signalled |= any(number in STOP_SIGNALS for number in signals)
            if is_signalled or self._reason_to_stop():
                patience_ends = now + PATIENCE_SECONDS
                deadline = patience_ends if self._pauses else min(deadline, patience_ends)
            if now < deadline:
                continue

            stack = _stack_of_main_thread()
            only_waits = _waits_for_other_ranks(stack)
            if not only_waits or now > deadline + _HEAD_START_SECONDS:
                self._report(stack, only_waits)
                self._give_up()
                return

    def _report(self, stack: traceback.StackSummary, only_waits: bool) -> None:
        state = "waits here for a rank that does not answer" if only_waits else "is stuck here, and does not stop"
        verdict = f"mpifed: {self._rank_name}, {state}. The same command resumes from the last checkpoint.\n"
        print("".join([*stack.format(), verdict]), end="", file=sys.stderr, flush=True)


def _next_signals(reader: int) -> bytes:
    """Wait a moment for signals, and return their numbers."""
    readable, _, _ = select.select([reader], [], [], _POLL_SECONDS)
    return os.read(reader, 64) if readable else b""


def _stack_of_main_thread() -> traceback.StackSummary:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    return traceback.extract_stack(frame)


def _waits_for_other_ranks(stack: traceback.StackSummary) -> bool:
    """Return whether the stack is inside a collective. `on_root` is none, since rank 0 does its own work in it."""
    return any(Path(frame.filename).match("mpifed/parallel/world.py") and frame.name != "on_root" for frame in stack)
