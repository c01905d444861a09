"""Recent rows of a controller's trended signals, so that a page opens with history."""

from array import array
from math import nan
from typing import Any

WINDOWS_S = (60, 600, 3600, 8 * 3600)
POINTS = 600


class Trends:
    """For each window, the latest row in each of its 600 intervals. Backfilled rows fall into place."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._newest_s = 0.0
        self._rows: dict[int, dict[int, tuple[float, array[float]]]] = {
            window_s: {} for window_s in WINDOWS_S
        }

    def add(self, wall_s: float, values: dict[str, float | None], *, live: bool) -> None:
        if live:
            self._newest_s = wall_s
        row = (
            wall_s,
            array("d", [nan if (value := values.get(name)) is None else value for name in self.names]),
        )
        for window_s, rows in self._rows.items():
            rows[int(wall_s * POINTS / window_s)] = row
            if len(rows) > POINTS * 5 // 4:
                self._rows[window_s] = {
                    key: one for key, one in rows.items() if self._inside(one[0], window_s)
                }

    def since(self, window_s: int, after_s: float) -> list[list[Any]]:
        rows = self._rows[window_s].values()
        return sorted(
            [at_s, *values] for at_s, values in rows if at_s > after_s and self._inside(at_s, window_s)
        )

    def _inside(self, wall_s: float, window_s: int) -> bool:
        return self._newest_s - window_s <= wall_s <= self._newest_s
