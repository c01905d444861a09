"""A signal computed from others."""

from math import inf, nan

from edgectl.blocks._tracking import Inversion
from edgectl.config.problems import SettingError
from edgectl.core.block import Block, BlockSettings, Tick
from edgectl.core.signals import TRACKING
from edgectl.core.stored import New, Stored
from edgectl.core.wiring import Wiring
from firmware_io.schema import Range


class FormulaSettings(BlockSettings):
    """Arithmetic and logic over signals. A condition gives 1 or 0."""

    formula: str
    """Such as `"0.8 * flow + max(level - 30, 0)"`."""
    valid: Range | None = None
    """A result outside this range is bad."""
    steers: str | None = None
    """If the formula has several loops: the one that tracks the valve. The others hold still. Default: the
    first."""


class Formula(Block):
    settings_type = FormulaSettings
    state = Stored(inversion=New("inversions", since="0.3.0"))

    def __init__(self, settings: FormulaSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.expression = wiring.expression("formula", settings.formula)
        self.low, self.high = settings.valid or (-inf, inf)
        self.output = wiring.writes(unit=settings.unit, limits=settings.valid)
        self.steers = None if settings.steers is None else wiring.reads("steers", settings.steers)
        if self.steers is not None and self.steers not in self.expression.indices:
            raise SettingError("steers", f"{settings.steers!r} is not in the formula")

    def prepare(self, wiring: Wiring) -> None:
        steered = self.steers if self.steers in self.expression.analog else None
        inversion = Inversion(wiring, self.expression, steered)
        self.inversions = [inversion] if inversion.sources else []
        wiring.info(self.output).back_calculated = self.feeds_back = bool(self.inversions)
        wiring.info(self.output).on_off = self.feeds_back and inversion.on_off
        wiring.info(self.output).motor_relays = inversion.motor_relays

    def step(self, tick: Tick) -> None:
        value = self.expression.value()
        self.table.put(
            self.output, value if self.low <= value <= self.high else nan, self.expression.quality(value)
        )

    propose = step

    def feed_back(self) -> None:
        # A formula that drives nothing, such as a display of the controller's output, has nothing to say.
        if feedback := self.table.feedback[self.output]:
            value = self.expression.value()
            # Only by tracking can a controller come back from outside `valid`.
            feedback = TRACKING if value < self.low or value > self.high else feedback
            self.inversions[0].pass_back(feedback, self.table.feedback_values[self.output])


BLOCK = Formula
