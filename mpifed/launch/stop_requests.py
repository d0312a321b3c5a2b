"""Reasons to stop early: signals and the time limit. Light, so that it is in place before torch loads."""

import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

from mpifed.errors import BadInput, Interrupted
from mpifed.launch.hang_detector import SIGNALS, HangDetector

WALLTIME = "the time limit"
OUT_OF_TIME = (WALLTIME, "SIGUSR1")
"""Reasons that would come again at the same point of a requeued job."""
_LONGEST_MARGIN_SECONDS = 60


class StopRequests:
    def __init__(self) -> None:
        self.saving_seconds = 0.0
        """How long the last checkpoint took."""
        self._started, self._deadline = time.monotonic(), float("inf")
        self._requested, self._at_once, self._is_guest, self._gives_up = "", False, False, False
        self._watchdog: HangDetector | None = None

    def allow(self, seconds: float) -> None:
        self._deadline = self._started + seconds - min(seconds / 10, _LONGEST_MARGIN_SECONDS)

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def reason(self) -> str:
        return self._requested or (WALLTIME if time.monotonic() + 2 * self.saving_seconds > self._deadline else "")

    def request(self, reason: str) -> None:
        self._requested = self._requested or reason

    def check_requests(self) -> None:
        if self._requested:
            raise Interrupted(self._requested)

    def listen(self) -> None:
        for number in SIGNALS:
            signal.signal(number, self._note)

    @contextmanager
    def listening(self) -> Iterator[None]:
        """For a caller's process, whose own handlers come back afterwards."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        handlers = {number: signal.getsignal(number) for number in SIGNALS}
        self._is_guest = True
        self.listen()
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For work that never polls, such as a download: a signal raises `Interrupted` in the middle of it."""
        self._at_once = True
        try:
            self.check_requests()
            yield
        finally:
            self._at_once = False

    def watched(self, who: str, has_company: bool) -> AbstractContextManager[None]:
        """Within this, a rank that ignores a request to stop ends the job. A lone Python caller gets Ctrl-C."""

        def end() -> None:
            if has_company or not self._is_guest:
                time.sleep(0.2)  # a launcher drops what it has not forwarded yet
                os._exit(1)
            self._gives_up = True
            os.kill(os.getpid(), signal.SIGINT)

        if threading.current_thread() is not threading.main_thread():
            return nullcontext()
        self._watchdog = HangDetector(who, lambda: bool(self.reason()), end)
        return self._watchdog.watching()

    def excused(self) -> AbstractContextManager[None]:
        return self._watchdog.excused() if self._watchdog else nullcontext()

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._gives_up:
            raise KeyboardInterrupt
        self.request(signal.Signals(number).name)
        if self._at_once:
            self._at_once = False
            self.check_requests()


def _leave_a_forked_process_alone() -> None:
    """A user's pool ends its workers with SIGTERM. They must die of it, and the watchdog must not hear of it."""
    if isinstance(getattr(signal.getsignal(signal.SIGTERM), "__self__", None), StopRequests):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_leave_a_forked_process_alone)


def parse_walltime(text: str) -> int:
    """SLURM's formats: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text.strip())
    if match:
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        if seconds := 86400 * int(match[1] or 0) + sum(map(int.__mul__, parts, units)):
            return seconds
    raise BadInput(f"--walltime is {text!r}. Give a positive time as SLURM does: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.")
