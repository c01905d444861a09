"""A choice of one signal among several."""

from math import nan
from typing import Literal, Self

from pydantic import Field, model_validator

from edgectl.core.block import Block, BlockSettings, Tick
from edgectl.core.signals import LIMITED, TRACKING
from edgectl.core.stored import New, Stored
from edgectl.core.timers import glitch_time_s
from edgectl.core.wiring import Wiring
from firmware_io.quality import BAD, GOOD, STALE

NONE = -1
BY_SIZE = ("min", "max", "median")


class SelectorSettings(BlockSettings):
    """Passes on one of its inputs. `NAME.selected` says which, counting from 0."""

    select: Literal["min", "max", "median", "first_good", "index", "condition"]
    """How it chooses. The median of an even number is the mean of the middle two. With `index` or
    `condition`, a loop that is not chosen tracks the output, and a lost input matters only if it is
    chosen."""
    inputs: list[float | str] = Field(min_length=2)
    """Signals or numbers."""
    index: str | None = None
    """For `index`: a signal or formula that gives the input's place, counting from 0."""
    when: list[str] = Field(default_factory=list)
    """For `condition`: one for each input but the last. The first that holds chooses; else the last input. A
    loop that a reading deselects for only a second or one poll goes on from its earlier output."""
    min_good: int | None = Field(None, ge=1)
    """How many inputs must be usable. Default: all for `min` and `max`, and over half for `median`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.select == "index") != (self.index is not None):
            raise ValueError('select = "index" and the key index go together')
        if self.select == "condition" and len(self.when) != len(self.inputs) - 1:
            raise ValueError(f"when needs {len(self.inputs) - 1} conditions: one for each input but the last")
        if self.select != "condition" and self.when:
            raise ValueError('when needs select = "condition"')
        if self.min_good and (self.select not in BY_SIZE or self.min_good > len(self.inputs)):
            raise ValueError("min_good is for min, max and median, and cannot exceed the number of inputs")
        return self


class Selector(Block):
    settings_type = SelectorSettings
    state = Stored(
        chosen=New("chosen", since="0.3.0"),
        dropped=New("dropped", since="0.3.0"),
        dropped_s=New("dropped_s", since="0.3.0"),
    )

    def __init__(self, settings: SelectorSettings, wiring: Wiring) -> None:
        super().__init__(settings, wiring)
        self.select = settings.select
        # Each input is a place in the table, or else a constant.
        self.inputs = [
            (wiring.reads("inputs", source), nan) if isinstance(source, str) else (NONE, source)
            for source in settings.inputs
        ]
        self.signals = [(number, index) for number, (index, _) in enumerate(self.inputs) if index != NONE]
        self.constants = [
            (value, number) for number, (index, value) in enumerate(self.inputs) if index == NONE
        ]
        self.index = None if settings.index is None else wiring.expression("index", settings.index)
        self.conditions = [wiring.expression("when", text) for text in settings.when]
        count = len(self.inputs)
        self.min_good = settings.min_good or (count // 2 + 1 if self.select == "median" else count)
        self.output = wiring.writes(unit=settings.unit)
        self.selected = wiring.writes("selected", states=tuple(str(source) for source in settings.inputs))
        self.chosen = self.dropped = NONE
        self.dropped_s = 0.0  # For how long the choice before this one has been out.
        self.choose = {
            "first_good": self._first_good,
            "index": self._by_index,
            "condition": self._by_condition,
        }.get(self.select, self._by_size)

    def prepare(self, wiring: Wiring) -> None:
        self.controllers = [
            (number, index) for number, index in self.signals if wiring.info(index).back_calculated
        ]
        choosers = [*self.conditions, *([self.index] if self.index else [])]
        self.glitch_s = glitch_time_s(wiring.info(index) for one in choosers for index in one.indices)
        own = wiring.info(self.output)
        own.back_calculated = self.feeds_back = bool(self.controllers)
        sources = [wiring.info(index) for _, index in self.signals]
        own.unit = own.unit or next((source.unit for source in sources if source.unit), "")
        if not self.constants and len({source.limits for source in sources}) == 1:
            own.limits = sources[0].limits

    def step(self, tick: Tick) -> None:
        chosen, value, quality = self.choose()
        self.dropped_s += tick.dt_s
        if chosen not in (NONE, self.chosen):  # While it cannot choose, the last choice stays in control.
            self.chosen, self.dropped, self.dropped_s = chosen, self.chosen, tick.dt_s
        self.table.put(self.output, value, quality)
        self.table.put(self.selected, nan if chosen == NONE else chosen, quality)

    def propose(self, tick: Tick) -> None:
        self.table.put(self.output, *self.choose()[1:])

    def _input(self, number: int, choice_quality: int = GOOD) -> tuple[int, float, int]:
        index, constant = self.inputs[number]
        if index == NONE:
            return number, constant, choice_quality
        return number, self.table.values[index], max(self.table.quality[index], choice_quality)

    def _by_size(self) -> tuple[int, float, int]:
        values, qualities = self.table.values, self.table.quality
        usable, worst_used, worst_lost = self.constants.copy(), GOOD, GOOD
        for number, index in self.signals:
            quality = qualities[index]
            if quality < STALE:
                usable.append((values[index], number))
                worst_used |= quality
            elif quality > worst_lost:
                worst_lost = quality
        if len(usable) < self.min_good:
            return NONE, nan, worst_lost
        usable.sort()
        if self.select == "median":
            value, number = usable[(len(usable) - 1) // 2]
            return number, (value + usable[len(usable) // 2][0]) / 2, worst_used
        value, number = usable[0 if self.select == "min" else -1]
        return number, value, worst_used

    def _first_good(self) -> tuple[int, float, int]:
        best = (NONE, nan, BAD)
        for number in range(len(self.inputs)):
            candidate = self._input(number)
            if candidate[2] == GOOD:
                return candidate
            if candidate[2] < best[2]:
                best = candidate
        return best

    def _by_index(self) -> tuple[int, float, int]:
        if self.index is None or not (number := self.index.value()).is_integer():
            return NONE, nan, BAD
        if not 0 <= number < len(self.inputs):
            return NONE, nan, BAD
        return self._input(int(number), self.index.quality(number))

    def _by_condition(self) -> tuple[int, float, int]:
        quality = GOOD
        for number, condition in enumerate(self.conditions):
            truth = condition.value()
            quality = max(quality, condition.quality(truth))
            if quality >= STALE:
                return NONE, nan, quality
            if truth:
                return self._input(number, quality)
        return self._input(len(self.conditions), quality)

    def feed_back(self) -> None:
        table = self.table
        if not (feedback := table.feedback[self.output]):
            return
        reached = table.feedback_values[self.output] if feedback <= LIMITED else table.values[self.output]
        # An override that loses is limited, not tracking: with external reset feedback it then takes over
        # just as its own error changes sign.
        for number, index in self.controllers:
            if number == self.chosen or feedback == TRACKING:
                table.report(index, feedback, reached)
            elif number == self.dropped and self.dropped_s <= self.glitch_s:
                table.report(index, LIMITED, nan)  # It waits, in case the condition has only glitched.
            else:
                # One that was passed over only because its measurement is lost must not start anew for that.
                is_lost = self.select == "first_good" and table.quality[index] >= STALE
                table.report(index, LIMITED if is_lost or self.select in BY_SIZE else TRACKING, reached)


BLOCK = Selector
