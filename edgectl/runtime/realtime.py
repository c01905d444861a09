"""Priority, pinning and locked memory for the control thread."""

import ctypes
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from edgectl.config.tables import ControllerSettings

PR_SET_TIMERSLACK = 29
MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT = 1, 2, 4
SWITCH_INTERVAL_S = 100e-6
STEADY_HELPERS = ("journal", "state", "checkpoints", "log")
HELPER_PRIORITY = 1


def settle() -> None:
    """Once everything is loaded: keep timers, other threads and the collector from delaying a cycle."""
    ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0)
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.freeze()
    gc.enable()


def apply(settings: ControllerSettings) -> dict[str, Any]:
    """Try each setting on the calling thread, and say whether it took. Control goes on without them."""
    report = {}
    if settings.priority is not None:
        report["priority"] = _attempt(settings.priority, _set_priority, "LimitRTPRIO= or `ulimit -r`")
    if settings.cpus:
        report["cpus"] = _attempt(settings.cpus, _pin, "that these processors exist and are allowed")
    if settings.lock_memory:
        report["lock_memory"] = _attempt(True, _lock_memory, "LimitMEMLOCK= or `ulimit -l`")
    return report


def _attempt(wanted: Any, action: Callable[[Any], None], hint: str) -> dict[str, Any]:
    try:
        action(wanted)
    except OSError as error:
        return {"wanted": wanted, "took": False, "error": f"{error.strerror}; check {hint}"}
    return {"wanted": wanted, "took": True}


def _set_priority(priority: int) -> None:
    # Threads started later, which may compile for seconds, must not inherit it.
    policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
    os.sched_setscheduler(0, policy, os.sched_param(priority))
    # If another program could stop one of these while it holds the GIL, it would stop the cycle too.
    for thread in threading.enumerate():
        if thread.name in STEADY_HELPERS and thread.native_id and priority > HELPER_PRIORITY:
            os.sched_setscheduler(thread.native_id, policy, os.sched_param(HELPER_PRIORITY))


def _pin(cpus: tuple[int, ...]) -> None:
    os.sched_setaffinity(0, cpus)


def _lock_memory(_wanted: bool) -> None:
    # On fault, or every thread's whole stack and every unused page of a library would be read in.
    if ctypes.CDLL(None, use_errno=True).mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
