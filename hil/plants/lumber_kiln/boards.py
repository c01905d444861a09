"""Larch boards of 50 × 100 × 3000 mm: how they differ, how they warp as they dry, and their grades.

Moisture is in % of the dry mass. Warps are crook, bow and twist, in mm.
"""

from dataclasses import dataclass
from math import erfc, sqrt
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

BOARD_M3 = 0.015
FIBRE_SATURATION = 28.0
WARPS = ("crook", "bow", "twist")
GREEN_MEDIAN_MM = np.array([1.5, 3.0, 1.0])
DRYING_MEDIAN_MM = np.array([4.0, 7.0, 6.0])  # What is added on the way to 15 %.
# Both parts of a warp are lognormal. Some of their spread is shared by a whole lot.
WARP_SPREAD, WARP_CORRELATION, LOT_SPREAD = 0.7, 0.5, 0.25
# The most crook, bow and twist of grades 1 to 3. Beyond these a board is grade 4.
GRADE_LIMITS_MM = ((9.5, 34.9, 11.1), (12.7, 38.1, 15.9), (19.1, 69.9, 22.2))


@dataclass(frozen=True)
class Boards:
    green_moisture: Floats
    density: Floats  # kg of dry wood in a green m³.
    permeability: Floats  # How fast it dries beside others of its density.
    green_warp: Floats  # [board, warp]
    drying_warp: Floats

    @classmethod
    def sawn(cls, count: int, random: np.random.Generator, lot_spread: float = LOT_SPREAD) -> Self:
        shared = sqrt(WARP_CORRELATION * WARP_SPREAD**2 - lot_spread**2) * random.normal(size=(count, 3))
        shared += lot_spread * random.normal(size=3)
        own = WARP_SPREAD * sqrt(1 - WARP_CORRELATION) * random.normal(size=(2, count, 3))
        return cls(
            green_moisture=(50 * random.lognormal(0, 0.22, count)).clip(30, 110),
            density=random.normal(520, 45, count),
            permeability=random.lognormal(0, 0.15, count),
            green_warp=GREEN_MEDIAN_MM * np.exp(shared + own[0]),
            drying_warp=DRYING_MEDIAN_MM * np.exp(shared + own[1]),
        )

    def grades(self, shrinkage: Floats, limits_mm: Floats) -> NDArray[np.intp]:
        """From 1 to 4, by the worst of the three warps."""
        warp = self.green_warp + shrinkage[:, None] * self.drying_warp
        return 1 + (warp[:, None, :] > limits_mm).any(axis=2).sum(axis=1)

    def likeliest_grades(self, shrinkage: Floats, limits_mm: Floats) -> NDArray[np.intp]:
        """The best guess from a board's exact green warp and exact shrinkage, by the law that drew them.

        A classifier of single boards sees less than this does, so on average it cannot do better.
        """
        median = DRYING_MEDIAN_MM * (self.green_warp / GREEN_MEDIAN_MM) ** WARP_CORRELATION
        room = np.maximum(limits_mm - self.green_warp[:, None, :], 1e-30)
        ratio = room / np.maximum(shrinkage[:, None] * median, 1e-15)[:, None, :]
        z = np.log(ratio) / (WARP_SPREAD * sqrt(1 - WARP_CORRELATION**2))
        within = (np.vectorize(erfc)(-z / sqrt(2)) / 2).prod(axis=2)
        return 1 + np.diff(within, prepend=0, append=1).argmax(axis=1)


def shrinkage(moisture: Floats, hottest_c: float) -> Floats:
    """The share of its drying warp that each board has taken on.

    Above boiling, wood softens and the top load holds it 15 % straighter. That figure is an assumption.
    """
    restraint = np.interp(hottest_c, (95.0, 100.0), (1.0, 0.85))
    return restraint * np.maximum(FIBRE_SATURATION - moisture, 0) / (FIBRE_SATURATION - 15)
