"""A function given as points."""

from bisect import bisect_right
from itertools import pairwise

from pydantic import Field, field_validator

from edgectl.blocks._single import SingleInputBlock, SingleInputSettings
from edgectl.blocks._tracking import back_through
from edgectl.core.block import Tick
from edgectl.core.wiring import Wiring

Points = list[tuple[float, float]]


class CurveSettings(SingleInputSettings):
    """Straight lines between points. Beyond the first and last point the result stays level."""

    points: Points = Field(min_length=2)
    """`[[input, result], ...]`, with the inputs rising."""

    @field_validator("points")
    @classmethod
    def _rising(cls, points: Points) -> Points:
        for (before, _), (after, _) in pairwise(points):
            if after <= before:
                raise ValueError(f"the inputs must rise, but {after:g} follows {before:g}")
        return points


class Curve(SingleInputBlock):
    settings_type = CurveSettings

    def __init__(self, settings: CurveSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.unit = settings.unit
        self.inputs, self.results = (list(column) for column in zip(*settings.points, strict=True))
        self.slopes = [(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairwise(settings.points)] + [0.0]
        self.lowest, self.highest = min(self.results), max(self.results)

    def prepare(self, wiring: Wiring) -> None:
        super().prepare(wiring)
        info = wiring.info(self.output)
        info.unit = self.unit
        info.limits = (self.lowest, self.highest) if self.lowest < self.highest else None

    def at(self, value: float) -> float:
        segment = bisect_right(self.inputs, value) - 1
        if segment < 0:
            return self.results[0]
        return self.results[segment] + self.slopes[segment] * (value - self.inputs[segment])

    def step(self, tick: Tick) -> None:
        table = self.table
        table.put(self.output, self.at(table.values[self.input]), table.quality[self.input])

    propose = step

    def feed_back(self) -> None:
        table = self.table
        if feedback := table.feedback[self.output]:
            target = min(max(table.feedback_values[self.output], self.lowest), self.highest)
            table.report(self.input, *back_through(self.at, table.values[self.input], feedback, target))


BLOCK = Curve
