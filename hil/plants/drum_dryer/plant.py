"""The dryer as the bench sees it: its instruments, its valves, and the line that feeds it in batches."""

from dataclasses import dataclass
from math import inf, nan, sqrt

import numpy as np
from pydantic import Field

from firmware_io.schema import Period, Settings
from hil.panel import Panel
from hil.plant import Plant, Sensor, Valve
from hil.plants.drum_dryer import drum, line
from hil.plants.drum_dryer.upsets import ROW_S, batch_upsets

TARGET, SPECIFICATION = 14.0, 1.0  # Outlet moisture in %, and the points allowed either side.
HEAD_S = 600.0  # After the feed begins. The tail is all that leaves after it ends.
EMPTYING_S = 540.0
PERCENT = (0.0, 100.0)
FEED = list(line.DISTURBANCES).index("feed_kg_h")


@dataclass
class Batch:
    """What has left the drum. Moisture is scored over the body, between the head and the tail."""

    made_kg: float = 0.0
    off_spec_kg: float = 0.0
    head_tail_kg: float = 0.0  # The part of `off_spec_kg` in the head and the tail.
    body_s: float = 0.0
    error_sum: float = 0.0  # These three are integrals over time, in points and seconds.
    absolute_sum: float = 0.0
    square_sum: float = 0.0

    def add(self, moisture: float, mass_kg: float, dt_s: float, *, in_body: bool) -> None:
        error = moisture - TARGET
        self.made_kg += mass_kg
        if abs(error) > SPECIFICATION:
            self.off_spec_kg += mass_kg
            self.head_tail_kg += 0.0 if in_body else mass_kg
        if in_body:
            self.body_s += dt_s
            self.error_sum += error * dt_s
            self.absolute_sum += abs(error) * dt_s
            self.square_sum += error * error * dt_s

    @property
    def mean_error(self) -> float:
        return self.error_sum / self.body_s

    @property
    def moisture_sd(self) -> float:
        return sqrt(max(self.square_sum / self.body_s - self.mean_error**2, 0.0))


class DrumDryer(Plant):
    """A two-zone drum that dries 5 t/h of cut tobacco from 21 to 14 % in five minutes."""

    class Options(Settings):
        batches: int = Field(1, ge=1)
        """How many batches the line sends before the run is over."""
        batch_s: Period = Field(3600.0, alias="batch", le=360_000)
        """How long each is fed for."""
        upsets: float = Field(1.0, ge=0, le=2)
        """The size of the random disturbances, where 1 is an ordinary day."""

    title = "Tobacco drum dryer"
    truths = line.TRUTHS | {
        "feeding": "",
        **dict.fromkeys(("inlet_shown", "moisture_shown", "cooled_shown"), "%"),
    }
    disturbances = line.DISTURBANCES
    sensors = {
        "inlet_moisture": Sensor("inlet_shown", noise=0.08),
        "moisture": Sensor("moisture_shown", noise=0.05, delay_s=20.0),
        "cooled_moisture": Sensor("cooled_shown", noise=0.05, delay_s=20.0),
        "temperature": Sensor(noise=0.2, delay_s=20.0),
        "throughput": Sensor(relative_noise=0.003),
        "cut_width": Sensor(noise=0.002),
        "tunnel_steam": Sensor(relative_noise=0.005),
        "wall1": Sensor(noise=0.2),
        "wall2": Sensor(noise=0.2),
        "air_temperature": Sensor(noise=0.4),
        "air_speed": Sensor(relative_noise=0.02),
        "hood_pressure": Sensor(noise=5.0),
    }
    valves = {
        "tunnel_valve": Valve(lag_s=5.0, stiction=0.5, limits=PERCENT),
        "zone1_valve": Valve(lag_s=5.0, stiction=0.5, limits=PERCENT),
        "zone2_valve": Valve(lag_s=5.0, stiction=0.5, limits=PERCENT),
        "air_valve": Valve(lag_s=5.0, stiction=0.5, limits=PERCENT),
        "air_damper": Valve(rate_per_s=3.0, initial=50.0, limits=PERCENT, rest=100.0),
        "exhaust_damper": Valve(rate_per_s=3.0, initial=50.0, limits=PERCENT, rest=100.0),
        "drum_speed": Valve(rate_per_s=0.2, initial=10.0, limits=(0.0, 16.0)),
    }
    max_step_s = ROW_S
    operator_period_s = 15.0
    demo_speed = 100.0
    shown = (
        *("batch.phase", "moisture", "mpc.moisture.predicted", "quality.moisture", "temperature"),
        *("inlet_moisture", "throughput", "wall1", "wall2", "air_temperature", "mpc"),
    )

    def start(self) -> None:
        self.batches: list[Batch] = []
        self.fed_since_s = inf
        self._chance = self.random("batches")
        self._draw_batch()
        self._bed = drum.empty_bed()
        self._conditions = self.disturbance.array.copy()
        self.truth.array[:4] = 100.0, 100.0, 90.0, 0.0  # Still warm from the last batch.
        self.advance(1e-3)

    def _draw_batch(self) -> None:
        self._upsets = batch_upsets(self._chance, self.options.batch_s + EMPTYING_S, self.options.upsets)

    def begin_batch(self) -> None:
        self.fed_since_s = self.time_s
        self.batches.append(Batch())

    def advance(self, dt_s: float) -> None:
        truth, upsets, conditions = self.truth, self._upsets, self._conditions
        since_s = self.time_s - self.fed_since_s
        row = min(int(since_s / ROW_S), len(upsets.gaps) - 1) if since_s > 0 else 0
        feeding = 0 <= since_s < self.options.batch_s
        np.add(self.disturbance.array, upsets.added[row], conditions)
        if not feeding or upsets.gaps[row]:
            conditions[FEED] = 0.0
        line.advance(self._bed, self.valve.array, conditions, truth.array, dt_s)
        self._show_meters(feeding)
        if since_s >= 0:
            in_body = feeding and since_s >= HEAD_S
            self.batches[-1].add(truth["moisture"], truth["outflow"] * dt_s / 3600, dt_s, in_body=in_body)
        if since_s >= self.options.batch_s + EMPTYING_S:
            self.finished = len(self.batches) >= self.options.batches
            self.fed_since_s = inf
            self._draw_batch()

    def _show_meters(self, feeding: bool) -> None:
        """The inlet meter rides through a gap in the feed. The others are blind on a thin bed."""
        truth = self.truth
        covered = truth["outflow"] > line.THIN_BED_KG_H
        truth["feeding"] = feeding
        truth["inlet_shown"] = truth["inlet_moisture"] + self._upsets.meter_bias if feeding else nan
        truth["moisture_shown"] = truth["moisture"] if covered else nan
        truth["cooled_shown"] = truth["cooled_moisture"] if covered else nan

    def operate(self, panel: Panel) -> None:
        """The line sends the next batch as soon as the dryer stands ready."""
        ready = "batch.phase" not in panel or panel.state("batch.phase") == "standby"
        if ready and self.fed_since_s == inf:
            self.begin_batch()

    def summary(self) -> dict[str, str]:
        scored = [batch for batch in self.batches if batch.body_s]
        if not scored:
            return {"Drum walls": f"{self.truth['wall1']:.0f} and {self.truth['wall2']:.0f} °C"}
        last = scored[-1]
        return {
            "Dried": f"{last.made_kg:,.0f} kg",
            "Outlet moisture": f"{TARGET + last.mean_error:.2f} ± {last.moisture_sd:.2f} %",
            "Off specification": f"{last.off_spec_kg:.0f} kg, {last.head_tail_kg:.0f} of it head and tail",
        }
