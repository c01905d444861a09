"""Modelled pan boilers: one who watches the automatic controls, and one who feeds the pan by hand.

How they behave is an assumption, not a record of anyone's work.
"""

from math import inf, isnan

from pydantic import Field

from hil.panel import Panel
from hil.plants.sugar_pan.plant import SugarPan

ANSWER_S = 120.0
JUDGEMENT_ERROR_BRIX = 0.5
LOOK_EVERY_S = (300.0, 600.0)
VISIBLE_FALSE_GRAIN_PERCENT = 0.1
DRINK_S = 180.0
YOUNG_FALSE_GRAIN_UM = 100.0


class WatchedPan(SugarPan):
    """Its boiler takes a tripped valve back after two minutes, so a trip costs time, not the strike."""

    def start(self) -> None:
        super().start()
        self._answer_s = inf

    def operate(self, panel: Panel) -> None:
        super().operate(panel)
        if "trip" not in panel.alarms:
            self._answer_s = inf
        elif self._answer_s == inf:
            self._answer_s = self.time_s + ANSWER_S
        elif self.time_s >= self._answer_s:
            self._answer_s = inf
            for valve in self.valves:
                if panel.mode_of(valve) == "safe":
                    panel.mode(valve, "auto")


class HandBoiledPan(WatchedPan):
    """Its boiler draws a sample every 5 to 10 minutes, judges its Brix and resets the feed valve.

    False grain in the sample gets one drink of hot water. The pressure and tank loops stay in automatic.
    """

    class Options(SugarPan.Options):
        opening: float = Field(55.0, ge=0, le=100)
        """Where the feed valve is first set, in %."""
        gain: float = Field(10.0, ge=0)
        """How far it is opened beyond the usual for each Brix too many, in %."""
        habit: float = Field(0.3, ge=0)
        """The share of each such correction that becomes the usual."""
        easing: float = Field(0.5, ge=0)
        """How far the usual opening falls for each m³ in the pan, in %."""

    def start(self) -> None:
        super().start()
        self._chance = self.random("boiler")
        self._look_s = self._drink_ends_s = inf
        self._usual = self.options.opening
        self._drunk = False

    def operate(self, panel: Panel) -> None:
        super().operate(panel)
        feeding, mode = panel["strike.feeding"] == 1, panel.mode_of("feed_valve")
        if feeding and mode == "auto":
            panel.mode("feed_valve", "manual")
            self._look_s = self.time_s + self.operator_period_s
        elif not feeding and mode == "manual":
            panel.mode("feed_valve", "auto")
        elif mode == "manual" and self.time_s >= self._look_s and not isnan(panel["brix_target"]):
            self._look(panel)
        if self.time_s >= self._drink_ends_s:
            panel.set("water_drink", 0.0)
            self._drink_ends_s = inf

    def _look(self, panel: Panel) -> None:
        options, truth = self.options, self.truth
        self._look_s = self.time_s + self._chance.uniform(*LOOK_EVERY_S)
        judged = truth["brix"] + JUDGEMENT_ERROR_BRIX * self._chance.standard_normal()
        correction = options.gain * (judged - panel["brix_target"])
        opening = self._usual + correction - options.easing * (truth["volume"] - 17.0)
        panel.set("feed_valve", float(min(max(round(opening), 0), 100)))
        self._usual += options.habit * correction
        # Only young false grain can be washed out, and if one drink fails more would only thin the strike.
        seen = truth["false_grain"] > VISIBLE_FALSE_GRAIN_PERCENT
        if seen and truth["false_grain_size"] < YOUNG_FALSE_GRAIN_UM and not self._drunk:
            self._drunk = True
            panel.set("water_drink", 100.0)
            self._drink_ends_s = self.time_s + DRINK_S
