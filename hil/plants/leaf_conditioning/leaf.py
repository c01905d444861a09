"""The water that leaf gains in the drums and loses in the bins. Moisture is in % of the wet mass."""

from collections import deque
from math import exp, sqrt

from hil.plants.water import latent_heat_kj_kg, saturation_pressure_kpa

LEAF_CP = 1.8  # kJ/kg/K
DRUM_C = 60.0
KEPT_CONDENSATE = 0.5  # The rest flashes off on the belt.
CASING_WATER = 0.9  # The share of the casing that ends as water in the leaf.
WATER_ACTIVITY = 0.82  # Of cased leaf: it neither dries nor gains in air of this humidity.
CUTTER_LOSS = 0.15
DRUM_LAG_S = 40.0


def moisture(dry: float, water: float) -> float:
    return 100 * water / (dry + water)


def uptake(room_c: float, humidity_percent: float) -> float:
    """The share of the sprayed water that stays in the leaf. The exhaust takes more in a warm, dry room."""
    return 0.8 - 0.004 * (room_c - 26) + 0.001 * (humidity_percent - 60)


def condensate(room_c: float) -> float:
    """The water that a kg of leaf gains from the steam that warms it."""
    return KEPT_CONDENSATE * LEAF_CP * (DRUM_C - room_c) / latent_heat_kj_kg(DRUM_C)


def storage_loss(room_c: float, humidity_percent: float, hours: float) -> float:
    """The points lost on belts, in the bins and at the cutter. A bin's surface dries ever more slowly."""
    deficit_kpa = saturation_pressure_kpa(room_c) * (WATER_ACTIVITY - humidity_percent / 100)
    return CUTTER_LOSS + (0.35 + 0.08 * sqrt(hours)) * deficit_kpa


class Drum:
    """A delay and a lag, for the flows of dry matter and of water."""

    def __init__(self, delay_s: float) -> None:
        self.delay_s = delay_s
        self.inside: deque[tuple[float, float, float]] = deque()
        self.time_s = self.dry = self.water = 0.0
        self.leaving = (0.0, 0.0)

    def turn(self, dry: float, water: float, dt_s: float) -> tuple[float, float]:
        self.inside.append((self.time_s + self.delay_s, dry, water))
        while self.inside and self.inside[0][0] <= self.time_s + 1e-9:
            self.leaving = self.inside.popleft()[1:]
        self.time_s += dt_s
        share = 1 - exp(-dt_s / DRUM_LAG_S)
        self.dry += share * (self.leaving[0] - self.dry)
        self.water += share * (self.leaving[1] - self.water)
        return self.dry, self.water
