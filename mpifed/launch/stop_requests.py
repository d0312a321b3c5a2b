"""Requests to stop a launch early: signals and the time limit.

This module imports nothing heavy, so that it listens while torch is still loading.
"""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from types import FrameType

from mpifed.errors import Interrupted
from mpifed.launch.hang_detector import STOP_SIGNALS, HangDetector

WALLTIME = "the time limit"
OUT_OF_TIME = (WALLTIME, "SIGUSR1")
"""The reasons to stop that would come again at the same point of a requeued job."""
_LONGEST_MARGIN_SECONDS = 60


class StopRequests:
    """Collects the reasons for which this process should save its run and stop.

    A signal is only noted. Training polls `reason`, so that all ranks stop together, with a state that can be saved.
    """

    def __init__(self) -> None:
        self.saving_seconds = 0.0
        """How long the last checkpoint took. The time limit leaves room for twice that."""
        self._started = time.monotonic()
        self._deadline = math.inf
        self._requested = ""
        self._interrupts_at_once = False
        self._is_in_callers_process = False
        self._has_given_up = False
        self._hang_detector: HangDetector | None = None

    def set_time_limit(self, seconds: float) -> None:
        """Ask to stop a little before that many seconds have passed since the start."""
        margin = min(seconds / 10, _LONGEST_MARGIN_SECONDS)
        self._deadline = self._started + seconds - margin

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def reason(self) -> str:
        """Return why the launch should stop, or an empty string if it should go on."""
        if self._requested:
            return self._requested
        is_out_of_time = time.monotonic() + 2 * self.saving_seconds > self._deadline
        return WALLTIME if is_out_of_time else ""

    def request(self, reason: str) -> None:
        """Ask to stop. The first reason is the one that is kept."""
        self._requested = self._requested or reason

    def raise_if_requested(self) -> None:
        if self._requested:
            raise Interrupted(self._requested)

    def listen(self) -> None:
        """Take the stop signals for requests from now on."""
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Listen within this block only, for a caller in Python, whose own handlers come back afterwards."""
        if not _is_main_thread():
            yield
            return
        callers_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._is_in_callers_process = True
        self.listen()
        try:
            yield
        finally:
            for number, handler in callers_handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Let a signal raise `Interrupted` in the middle of work that never polls, such as a download."""
        self._interrupts_at_once = True
        try:
            self.raise_if_requested()
            yield
        finally:
            self._interrupts_at_once = False

    def detecting_hangs(self, rank_name: str, has_other_ranks: bool) -> AbstractContextManager[None]:
        """End the job if, within this block, this rank ignores a request to stop."""
        if not _is_main_thread():
            return nullcontext()
        self._hang_detector = HangDetector(rank_name, self.reason, partial(self._give_up, has_other_ranks))
        return self._hang_detector.watching()

    def taking_its_time(self) -> AbstractContextManager[None]:
        """Mark mpifed's own reading and writing, which may take long and must not be taken for a hang."""
        return self._hang_detector.paused() if self._hang_detector else nullcontext()

    def _give_up(self, has_other_ranks: bool) -> None:
        """End a process that hangs. A lone caller in Python keeps the process, and gets a KeyboardInterrupt."""
        if has_other_ranks or not self._is_in_callers_process:
            time.sleep(0.2)  # a launcher drops the output that it has not forwarded yet
            os._exit(1)
        self._has_given_up = True
        os.kill(os.getpid(), signal.SIGINT)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._has_given_up:
            raise KeyboardInterrupt
        self.request(signal.Signals(number).name)
        if self._interrupts_at_once:
            self._interrupts_at_once = False
            self.raise_if_requested()


def _is_main_thread() -> bool:
    """Only the main thread may handle signals."""
    return threading.current_thread() is threading.main_thread()


def _stop_listening_in_child() -> None:
    """Let a forked process die of SIGTERM, unheard by the hang detector. That is how a user's pool ends its workers."""
    handler = signal.getsignal(signal.SIGTERM)
    if isinstance(getattr(handler, "__self__", None), StopRequests):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_stop_listening_in_child)
