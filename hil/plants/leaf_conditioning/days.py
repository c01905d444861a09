"""What differs from one day's batch to the next: season, weather, leaf, storage and meters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from math import cos, tau

import numpy as np

from hil.plants.chance import wander

HELD_OVER_SHARE = 0.4
LARGEST_INTERCEPT = 0.3


@dataclass(frozen=True)
class Day:
    room: tuple[float, float]  # °C and % humidity, while the leaf is conditioned.
    cutting_room: tuple[float, float]  # The same while it is cut, part of the way to tomorrow's.
    leaf_moisture: float
    leaf_meter_error: float  # An infrared meter is fooled a little by each lot's colour.
    absorbency: float  # Added to the uptake. Nothing measures it.
    held_over: bool
    storage_h: float
    intercepts: tuple[float, float]  # Of the cased and the inlet meter.


def days(random: Callable[[str], np.random.Generator], first_day: int, rezero_every: int) -> Iterator[Day]:
    chance, meters = random("days"), random("meters")
    temperatures, humidities = wander(random("temperature"), 1.5, 0.6), wander(random("humidity"), 5.0, 0.6)
    nozzles = wander(random("nozzles"), 0.01, 0.95)

    def weather(day: int) -> np.ndarray:
        humidity = 60 + 8 * _summer(day) + next(humidities)
        return np.array([26 + 4 * _summer(day) + next(temperatures), min(max(humidity, 35), 80)])

    tomorrow, intercepts = weather(first_day), (0.0, 0.0)
    for number in count():
        today, tomorrow = tomorrow, weather(first_day + number + 1)
        if rezero_every and number % rezero_every == rezero_every // 2:
            intercepts = tuple(meters.uniform(-LARGEST_INTERCEPT, LARGEST_INTERCEPT, 2).round(2).tolist())
        held_over = chance.random() < HELD_OVER_SHARE
        storage_h = chance.uniform(6, 20) if held_over else chance.uniform(2, 6)
        yield Day(
            room=tuple(today.tolist()),
            cutting_room=tuple((today + (tomorrow - today) * storage_h / 24).tolist()),
            leaf_moisture=12 + 0.3 * _summer(first_day + number) + chance.normal(0, 0.3),
            leaf_meter_error=chance.normal(0, 0.03),
            absorbency=next(nozzles) + chance.normal(0, 0.008),
            held_over=held_over,
            storage_h=storage_h,
            intercepts=intercepts,
        )


def _summer(day: int) -> float:
    """1 in the middle of July, and -1 in January."""
    return cos(tau * (day - 197) / 365)
