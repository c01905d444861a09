"""The kiln as the bench sees it: its instruments, the board scanner at its door, and the operator."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from firmware_io.schema import Settings
from hil.panel import Panel
from hil.plant import Plant, Sensor, Valve
from hil.plants.lumber_kiln import drying
from hil.plants.lumber_kiln.boards import FIBRE_SATURATION, GRADE_LIMITS_MM, WARPS, Boards, Floats, shrinkage
from hil.plants.water import psychrometer_vapour_kpa

SCHEDULES = ("conservative", "accelerated", "high_104", "high_110")
BOARD_COUNT = 154
BOARD_PERIOD_S = 60.0  # From one board on the scanner to the next.
SCANNED = {"board_moisture": "%", "board_density": "kg/m3", **{f"board_{warp}": "mm" for warp in WARPS}}
PROBES = tuple(f"probe{number}" for number in (1, 2, 3, 4))
TOO_WET = 19.0
PERCENT = (0.0, 100.0)

Limits = tuple[float, float, float]


@dataclass(frozen=True)
class Charge:
    """What came out of the kiln. The arrays have an entry for each board, in the order of scanning."""

    schedule: str
    hours: float  # While the fans ran.
    energy_kwh: float
    moisture: Floats
    grades: NDArray[np.intp]
    likeliest_grades: NDArray[np.intp]

    @property
    def share_too_wet(self) -> float:
        return float(np.mean(self.moisture > TOO_WET))

    @property
    def grade_yield(self) -> float:
        """The share in grades 1 and 2."""
        return float(np.mean(self.grades <= 2))


class LumberKiln(Plant):
    """A 20 m³ kiln with an electric heater, a steam spray and vents, and one charge of 154 larch boards."""

    class Options(Settings):
        schedule: Literal["advised", "conservative", "accelerated", "high_104", "high_110"] = "advised"
        """The schedule that the operator picks once the boards are scanned."""
        grade_limits_mm: tuple[Limits, Limits, Limits] = GRADE_LIMITS_MM
        """The most crook, bow and twist of grades 1, 2 and 3."""
        outdoor_swing_k: float = Field(15.0, ge=0, le=30)
        """The season makes it up to this much colder or warmer outside than `outdoor_c`."""

    title = "Lumber kiln"
    truths = {
        **drying.CHAMBER,
        **SCANNED,
        "board_count": "",
        "wick": "°C",
        **dict.fromkeys(PROBES, "%"),
    }
    disturbances = {**drying.DISTURBANCES, "wick_dryness": 0.0}
    sensors = {
        "dry_bulb": Sensor(noise=0.2, lag_s=30.0),
        "wet_bulb": Sensor("wick", noise=0.2, lag_s=60.0),
        "load_weight": Sensor(relative_noise=0.002),
        "board_moisture": Sensor(noise=2.0),
        "board_density": Sensor(noise=8.0),
        **{f"board_{warp}": Sensor(noise=0.25, limits=(0.0, 200.0)) for warp in WARPS},
        **dict.fromkeys(PROBES, Sensor(noise=1.0)),
        "fan_running": Sensor("fan"),
    }
    valves = {
        "heater": Valve(lag_s=60.0, limits=PERCENT),
        "spray": Valve(lag_s=10.0, stiction=1.0, limits=PERCENT),
        "vents": Valve(lag_s=30.0, stiction=1.0, limits=PERCENT),
        "fan": Valve(limits=(0.0, 1.0)),
        "fan_reverse": Valve(limits=(0.0, 1.0)),
    }
    max_step_s = 60.0
    operator_period_s = 300.0
    demo_speed = 6000.0
    shown = (
        *("charge.phase", "dry_bulb", "wet_bulb", "moisture", "plant.moisture", "board_count"),
        *("yield_conservative.mean", "yield_high_104.mean", "schedule", "heater", "spray", "vents"),
    )

    def start(self) -> None:
        self.boards = Boards.sawn(BOARD_COUNT, self.random("boards"))
        self.charge: Charge | None = None
        self._stack = drying.stack_of(self.boards)
        self._conditions = np.zeros(len(self.disturbances))
        self._season = np.zeros(len(self.disturbances))
        self._season[0] = self.options.outdoor_swing_k * self.random("season").uniform(-1, 1)
        self._scans = np.column_stack(
            [self.boards.green_moisture, self.boards.density, self.boards.green_warp]
        )
        # The operator spreads the probes from light boards to heavy ones.
        self._probed = np.argsort(self.boards.density)[BOARD_COUNT // 8 :: BOARD_COUNT // 4].tolist()
        self._probe_errors = self.random("probes").normal(0.0, 7.0, len(PROBES)).tolist()
        self._moistures = self._stack["moisture"]
        self._loading_s = self._drying_s = 0.0
        self._loading = False
        room = {"dry_bulb": 20.0, "wet_bulb": 18.0, "wood_temperature": 20.0, "hottest": 20.0, "emc": 17.0}
        for name, value in room.items():
            self.truth[name] = value
        self.truth["vapour_pressure"], self.truth["energy"] = psychrometer_vapour_kpa(20.0, 18.0), 0.0
        self.truth["moisture"] = np.average(self._moistures, weights=self._stack["dry_kg"])
        self._scan(0)
        self._show_instruments()

    def advance(self, dt_s: float) -> None:
        if self._loading:
            self._loading_s += dt_s
            count = min(int(self._loading_s / BOARD_PERIOD_S + 1e-9), BOARD_COUNT)
            self._scan(count)
            self._loading = count < BOARD_COUNT
        fan = self.valve["fan"]
        # Until it is full and the fans first start, the door is open and nothing dries.
        if (fan or self._drying_s) and self.truth["board_count"] == BOARD_COUNT:
            self._drying_s += fan * dt_s
            np.add(self.disturbance.array, self._season, self._conditions)
            drying.advance(self._stack, self.truth.array, self.valve.array, self._conditions, dt_s)
            self._show_instruments()

    def _scan(self, count: int) -> None:
        """The scanner shows the last board that it saw, and the scale weighs those stacked so far."""
        first, stacked = len(drying.CHAMBER), self._stack[:count]
        self.truth.array[first : first + len(SCANNED)] = self._scans[count - 1]
        self.truth["board_count"] = count
        self.truth["load_weight"] = stacked["dry_kg"] @ (1 + stacked["moisture"] / 100)

    def _show_instruments(self) -> None:
        truth = self.truth
        wet_c = truth["wet_bulb"]
        truth["wick"] = wet_c + self.disturbance["wick_dryness"] * (truth["dry_bulb"] - wet_c)
        for name, board, error in zip(PROBES, self._probed, self._probe_errors, strict=True):
            # Above fibre saturation, resistance says little about moisture.
            moisture = self._moistures.item(board)
            truth[name] = moisture + error * min(max(moisture - FIBRE_SATURATION, 0.0) / 10, 1.0)

    def operate(self, panel: Panel) -> None:
        """The operator starts the charge, feeds the scanner, picks the schedule, and at last unloads."""
        if "charge.phase" not in panel or panel.pending:
            return
        phase = panel.state("charge.phase")
        if panel.state("charge.state") == "idle":
            panel.set("charge.command", "start")
        elif phase == "scan" and not self._loading_s:
            self._loading = True
        elif phase == "choose":
            self._choose(panel)
        elif phase == "unload" and self.charge is None:
            self.charge = self._graded(SCHEDULES[round(panel["schedule"])])
        elif panel.state("charge.state") == "complete":
            self.finished = True

    def _choose(self, panel: Panel) -> None:
        wanted = self.options.schedule
        if wanted != "advised":
            panel.set("schedule", SCHEDULES.index(wanted))
        elif panel["advised_schedule"] >= 0:
            panel.set("schedule.command", "accept")
        else:
            panel.set("schedule", 0)

    def _graded(self, schedule: str) -> Charge:
        moisture, limits_mm = self._moistures.copy(), np.array(self.options.grade_limits_mm)
        shrunk = shrinkage(moisture, self.truth["hottest"])
        grades, likeliest = (
            self.boards.grades(shrunk, limits_mm),
            self.boards.likeliest_grades(shrunk, limits_mm),
        )
        return Charge(schedule, self._drying_s / 3600, self.truth["energy"], moisture, grades, likeliest)

    def summary(self) -> dict[str, str]:
        charge = self.charge
        if charge is None:
            return {"Moisture so far": f"{self.truth['moisture']:.1f} % after {self._drying_s / 3600:.0f} h"}
        shares = np.bincount(charge.grades, minlength=5)[1:] / BOARD_COUNT
        return {
            "Schedule": f"{charge.schedule}, {charge.hours:.0f} h, {charge.energy_kwh:.0f} kWh",
            "Moisture": f"{charge.moisture.mean():.1f} ± {charge.moisture.std():.1f} %",
            "Too wet": f"{charge.share_too_wet:.0%} of the boards",
            "Grades 1 to 4": " / ".join(f"{share:.0%}" for share in shares),
        }
