"""Judging one expectation on what was recorded. What is unknown never counts as a pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hil.scenario.format import Expectation

Numbers = NDArray[np.floating]


class Finding(NamedTuple):
    passed: bool
    detail: str
    row: int | None = None  # Where in the window it failed.


def judge(expectation: Expectation, time_s: Numbers, values: Numbers, opened_s: float) -> Finding:
    """`values` are the expectation's formula within its window; for `settles`, less its target."""
    elapsed_s = time_s - opened_s
    match expectation.kinds[0]:
        case "always" | "never" as kind:
            return _throughout(values, kind == "always")
        case "eventually":
            return _eventually(values, elapsed_s, expectation.within_s)
        case "at_end" if values[-1] == 1:
            return Finding(True, "")
        case "at_end":
            return Finding(False, _why_not(values[-1]), len(values) - 1)
        case "settles":
            return _settles(values, elapsed_s, expectation.band, expectation.within_s or 0.0)
    return _travel(values, expectation.at_most)


def why_no_condition(value: float) -> str | None:
    """A formula that lacks its comparison, such as `abs(level - 2)`, would otherwise pass for true."""
    if np.isnan(value) or value in (0, 1):
        return None
    return f"it was {value:.5g}, which is neither true nor false: compare it with something"


def _why_not(value: float) -> str:
    if np.isnan(value):
        return "it could not be told"
    return why_no_condition(value) or f"it was {'true' if value else 'false'}"


def _throughout(values: Numbers, wanted: bool) -> Finding:
    wrong = np.flatnonzero(values != wanted)
    if not len(wrong):
        return Finding(True, "")
    return Finding(False, f"{_why_not(values[wrong[0]])} ({len(wrong):,} cycles in all)", int(wrong[0]))


def _eventually(values: Numbers, elapsed_s: Numbers, within_s: float | None) -> Finding:
    true = np.flatnonzero(np.abs(values) > 0)
    if len(true) and (why := why_no_condition(values[true[0]])):
        return Finding(False, why, int(true[0]))
    deadline = len(values) if within_s is None else int(np.searchsorted(elapsed_s, within_s + 1e-6))
    if len(true) and true[0] < deadline:
        return Finding(True, f"after {elapsed_s[true[0]]:g} s")
    late = f"it came true only after {elapsed_s[true[0]]:g} s" if len(true) else "it never came true"
    return Finding(False, late, max(0, deadline - 1))


def _settles(errors: Numbers, elapsed_s: Numbers, band: float, within_s: float) -> Finding:
    deadline = int(np.searchsorted(elapsed_s, within_s - 1e-6))
    if deadline == len(errors):
        return Finding(False, "the window closed before `within` was over", deadline - 1)
    outside = np.flatnonzero(~(np.abs(errors) <= band))
    late = outside[outside >= deadline]
    if not len(late):
        return Finding(True, f"after {elapsed_s[outside[-1] + 1] if len(outside) else 0:g} s")
    error = errors[late[0]]
    off = "it could not be told" if np.isnan(error) else f"it was {error:+.4g} from its target"
    return Finding(False, f"{off}, with a band of {band:g}", int(late[0]))


def _travel(values: Numbers, at_most: float) -> Finding:
    if np.isnan(values).any():
        return Finding(False, "it could not be told", int(np.isnan(values).argmax()))
    so_far = np.cumsum(np.abs(np.diff(values, prepend=values[0])))
    detail = f"it travelled {so_far[-1]:.5g}"
    if so_far[-1] <= at_most:
        return Finding(True, detail)
    return Finding(False, f"{detail}, more than {at_most:g}", int(np.argmax(so_far > at_most)))
