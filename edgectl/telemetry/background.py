"""Keeping other work out of the cycle's way: on a thread if it may block, and otherwise in the slack."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import TypeVar

Outcome = TypeVar("Outcome")

MARGIN_S = 0.0007
LONGEST_PAUSE_S = 0.05


def in_thread(name: str, job: Callable[[], Outcome]) -> Future[Outcome]:
    """Unlike an executor's thread, this one cannot hold up an exit."""
    future: Future[Outcome] = Future()

    def work() -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name=name, daemon=True).start()
    return future


def fits(now_s: float, due_s: float, wanted_s: float) -> bool:
    """Whether to begin a chore before the cycle at `due_s`. It waits for more slack, but not for ever."""
    return now_s < due_s - MARGIN_S or now_s >= wanted_s + LONGEST_PAUSE_S


class Slack:
    """The time left before the next cycle. Outside it, a helper thread would compete for the GIL."""

    def __init__(self) -> None:
        self.until_s = 0.0
        self._opened = threading.Event()

    def open(self, due_s: float) -> None:
        self.until_s = due_s - MARGIN_S
        if not self._opened.is_set() and self.left:
            self._opened.set()

    @property
    def left(self) -> bool:
        return monotonic() < self.until_s

    def pause(self) -> None:
        """For a helper thread to call between small pieces of work. It does not wait for ever."""
        if not self.left:
            self._opened.clear()
            self._opened.wait(LONGEST_PAUSE_S)
