"""Recent rows of a controller's trended signals, so that a page opens with history."""

from array import array
from math import isnan, nan
from typing import Any

WINDOWS_S = (60, 600, 3600, 8 * 3600)
POINTS = 600


Row = tuple[float, "array[float]"]


class Trends:
    """For each window, a row for each of its 600 intervals. Backfilled rows fall into place.

    An interval keeps each signal's value that lies farthest from the interval before, so no spike is lost.
    """

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._newest_s = 0.0
        self._rows: dict[int, dict[int, Row]] = {window_s: {} for window_s in WINDOWS_S}

    def add(self, wall_s: float, values: dict[str, float | None], *, live: bool) -> None:
        if live:
            self._newest_s = wall_s
        numbers = array("d", [nan if (value := values.get(name)) is None else value for name in self.names])
        for window_s, rows in self._rows.items():
            key = int(wall_s * POINTS / window_s)
            if key in rows and window_s != WINDOWS_S[0]:
                held, before = rows[key], rows.get(key - 1, rows[key])
                rows[key] = max(wall_s, held[0]), array("d", map(_farther, numbers, held[1], before[1]))
            else:
                rows[key] = wall_s, numbers
            if len(rows) > POINTS * 5 // 4:
                self._rows[window_s] = {
                    key: one for key, one in rows.items() if self._inside(one[0], window_s)
                }

    def since(self, window_s: int, after_s: float) -> list[list[Any]]:
        """A page that is only a little behind gets the rows as they came."""
        if self._inside(after_s, WINDOWS_S[0]):
            window_s = WINDOWS_S[0]
        rows = self._rows[window_s].values()
        return sorted(
            [at_s, *values] for at_s, values in rows if at_s > after_s and self._inside(at_s, window_s)
        )

    def _inside(self, wall_s: float, window_s: int) -> bool:
        return self._newest_s - window_s <= wall_s <= self._newest_s


def _farther(new: float, held: float, before: float) -> float:
    return held if isnan(new) or abs(held - before) > abs(new - before) else new
