"""Running the kernels on several threads, in a way that can be stopped."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from mpifed.errors import Interrupted

Poll = Callable[[], None]
"""A poll raises if the work should be abandoned."""

_POLL_SECONDS = 0.02


def run_on_threads(work: Callable[[int, Poll], None], threads: int, poll: Poll) -> None:
    """Call `work(thread, poll)` on each thread, and wait for all of them.

    Only the calling thread may listen to the other ranks. So it polls while it waits, and passes the word on.
    """
    if threads == 1:
        work(0, poll)
        return
    abandoned = threading.Event()

    def poll_the_caller() -> None:
        if abandoned.is_set():
            raise Interrupted

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(work, thread, poll_the_caller) for thread in range(threads)]
        try:
            poll()
            while wait(futures, _POLL_SECONDS).not_done:
                poll()
        finally:
            abandoned.set()
    for future in futures:
        future.result()
