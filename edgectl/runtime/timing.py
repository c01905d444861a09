"""How punctual and how quick the latest cycles were."""

from array import array
from typing import Any

import numpy as np

WINDOW_CYCLES = 1024
FIGURES = ("lateness_us", "latency_us", "busy_us")


class Timing:
    def __init__(self) -> None:
        self.overruns = 0
        self._count = 0
        self._samples_s = array("d", [0.0]) * (WINDOW_CYCLES * len(FIGURES))

    def add(self, lateness_s: float, latency_s: float, busy_s: float) -> None:
        """From the slot to the start; from the start to the writes; from the start to the end."""
        place = self._count % WINDOW_CYCLES * 3
        samples_s = self._samples_s
        samples_s[place] = lateness_s
        samples_s[place + 1] = latency_s
        samples_s[place + 2] = busy_s
        self._count += 1

    def summary(self) -> dict[str, Any]:
        count = min(max(self._count, 1), WINDOW_CYCLES)
        ordered = np.sort(np.frombuffer(self._samples_s).reshape(-1, 3)[:count].T)
        rows = ordered[:, [count // 2, count * 99 // 100, count - 1]].tolist()
        figures = {
            name: {"median": round(median * 1e6), "p99": round(p99 * 1e6), "max": round(most * 1e6)}
            for name, (median, p99, most) in zip(FIGURES, rows, strict=True)
        }
        return {"overruns": self.overruns, **figures}
