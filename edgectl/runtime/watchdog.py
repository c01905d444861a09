"""Noticing that the control thread hangs, with or without systemd.

A block that hangs in a C call may hold the GIL, and then no Python thread or signal handler runs. So the
watching is done by a compiled loop that needs no GIL, and its cure is `execv`: the process becomes
`edgectl.runtime.rescue`, which ends the hung thread, frees the ports and writes the safe values.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.types import ExternalFunction, int32, intp, uintp, void
from numpy.typing import NDArray

from firmware_io.jit import njit

HUNG_AFTER_S = 5.0  # Beyond one cycle, most of which a slow bus may take.
HUNG_AT_A_STOP_S = 2.0  # In the blocks, once a signal has asked for a stop.
TICK_S = 0.1  # Ticks are counted, not read from a clock, so that a suspended process is not taken for hung.
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)

# The cells that both threads share. Without a limit, nothing is a hang.
STALLED_TICKS, IN_BLOCKS, LIMIT_TICKS, CLOSED = range(4)

_STOP_NUMBERS = tuple(map(int, STOP_SIGNALS))
_TRACE_SIGNAL = int(signal.SIGRTMIN)
_usleep: Any = ExternalFunction("usleep", int32(int32))
_read: Any = ExternalFunction("read", intp(int32, uintp, uintp))
_pthread_kill: Any = ExternalFunction("pthread_kill", int32(uintp, int32))
_execv: Any = ExternalFunction("execv", int32(uintp, uintp))
_exit: Any = ExternalFunction("_exit", void(int32))


@njit("void(int64[::1], int32, uint8[::1], uintp, uintp[::1])", cache=True, nogil=True)
def _watch(
    cells: NDArray[np.int64], wake_fd: int, heard: NDArray[np.uint8], thread: int, argv: NDArray[np.uintp]
) -> None:
    block_ticks = 0
    while not cells[CLOSED]:
        cells[STALLED_TICKS] += 1
        block_ticks = min(block_ticks + 1, cells[STALLED_TICKS]) if cells[IN_BLOCKS] else 0
        hung = 0 < cells[LIMIT_TICKS] < cells[STALLED_TICKS]
        if cells[LIMIT_TICKS] and block_ticks * TICK_S > HUNG_AT_A_STOP_S:
            # Python's C handler puts each signal's number in this pipe, GIL or not.
            for index in range(_read(wake_fd, heard.ctypes.data, heard.size)):
                hung |= heard[index] in _STOP_NUMBERS
        if hung:
            _pthread_kill(thread, _TRACE_SIGNAL)
        _usleep(int(TICK_S * 1e6))
        if hung:
            _execv(argv[0], argv.ctypes.data)
            _exit(1)


class Watchdog:
    """The control thread shows that it is alive by setting `cells[STALLED_TICKS]` to zero."""

    def __init__(self) -> None:
        self.cells = array("q", [0, 0, 0, 0])
        self._cpus = os.sched_getaffinity(0)  # Before the control thread is pinned to one that it could hog.

    def allow_for(self, period_s: float) -> None:
        self.cells[LIMIT_TICKS] = round((HUNG_AFTER_S + period_s) / TICK_S)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work that has a deadline of its own."""
        limit_ticks, self.cells[LIMIT_TICKS] = self.cells[LIMIT_TICKS], 0
        try:
            yield
        finally:
            self.cells[STALLED_TICKS] = 0
            self.cells[LIMIT_TICKS] = limit_ticks

    @contextmanager
    def watching(self, name: str, state_dir: Path, wake_fd: int) -> Iterator[None]:
        """Watch the calling thread."""
        # It stays open across `execv`. Portable Pythons, such as conda's, lack `os.memfd_create`.
        trace_fd = ctypes.CDLL(None).memfd_create(b"traceback", 0)
        faulthandler.register(_TRACE_SIGNAL, trace_fd, all_threads=False)
        code = f"import sys; sys.path[:] = {list(map(str, sys.path))!a}; import edgectl.runtime.rescue as it"
        words = [sys.executable, "-c", f"{code}; it.main()", name, str(state_dir.absolute()), str(trace_fd)]
        self.cells[STALLED_TICKS] = 0
        arguments = (words, wake_fd, threading.get_ident())
        threading.Thread(target=self._work, args=arguments, name="watchdog", daemon=True).start()
        try:
            yield
        finally:
            self.cells[CLOSED] = 1
            faulthandler.unregister(_TRACE_SIGNAL)
            os.close(trace_fd)

    def _work(self, words: list[str], wake_fd: int, thread: int) -> None:
        # The mask outlives `execv`, so an impatient second SIGTERM cannot cut the safe values short.
        signal.pthread_sigmask(signal.SIG_BLOCK, {*STOP_SIGNALS, signal.SIGHUP})
        with suppress(OSError):
            os.sched_setaffinity(0, self._cpus)
        texts = [np.frombuffer(os.fsencode(word) + b"\0", np.uint8) for word in words]
        argv = np.array([*(text.ctypes.data for text in texts), 0], np.uintp)
        _watch(np.frombuffer(self.cells, np.int64), wake_fd, np.empty(4096, np.uint8), thread, argv)
