"""The cell as the bench sees it: its instruments, its feeders and beam, and its crew."""

from math import isnan

from pydantic import Field

from firmware_io.schema import Settings
from hil.panel import Panel
from hil.plant import Plant, Sensor, Valve
from hil.plants.aluminium_cell import cell
from hil.plants.aluminium_cell.crew import Crew
from hil.plants.aluminium_cell.upsets import timed_upsets

NEW_ANODE_CHILL_K = 5.0
LEVEL_AFTER_TAP_CM, LEVEL_SPREAD_CM = 20.3, 0.5


class AluminiumCell(Plant):
    """A 350 kA prebake cell with point feeders, tapped once a day."""

    class Options(Settings):
        days: int = Field(0, ge=0)
        """How many taps end the run. With 0 it goes on."""
        takes_advice: bool = True
        """Whether the operator accepts the network's tap, or orders the superintendent's own."""
        upsets: float = Field(1.0, ge=0, le=2)
        """The size of the random disturbances, where 1 is an ordinary month."""

    title = "Aluminium reduction cell"
    truths = cell.TRUTHS
    disturbances = cell.DISTURBANCES
    sensors = {
        "voltage": Sensor(noise=0.005),
        "line_current": Sensor(noise=0.5, limits=(0.0, 500.0)),
        "noise": Sensor(relative_noise=0.2, limits=(0.0, 500.0)),
    }
    valves = {
        "alumina_feed": Valve(initial=3.44, limits=(0.0, 15.0)),
        "fluoride_feed": Valve(initial=43.0, limits=(0.0, 200.0)),
        "beam_speed": Valve(limits=(-10.0, 10.0)),
    }
    max_step_s = operator_period_s = 60.0
    demo_speed = 2400.0
    demo_options = {"days": 2}
    shown = (
        *("pot.phase", "cell_voltage", "alumina_feed", "plant.alumina", "beam_speed", "noise"),
        *("plant.bath_temperature", "plant.metal_level", "metal_level", "tap_advice", "tapped"),
    )

    def start(self) -> None:
        spread_cm = self.options.upsets * LEVEL_SPREAD_CM
        self._cells = cell.new_cell(self.random("level").normal(LEVEL_AFTER_TAP_CM, spread_cm))
        self.cell = self._cells[0]
        self._shot_scatter = self.normals("shot scatter")
        self._timed = timed_upsets(self.random)
        self._next_upset = next(self._timed)
        self._standing: dict[str, float] = {}
        self._upsets = 0 * self.disturbance.array
        self.advance(0.0)
        self.crew = Crew(self)

    def advance(self, dt_s: float) -> None:
        while self._next_upset[0] <= self.time_s:
            self._suffer(*self._next_upset[1:])
            self._next_upset = next(self._timed)
        conditions = self.disturbance.array + self._upsets
        cell.advance(
            self._cells, self.valve.array, conditions, next(self._shot_scatter), self.truth.array, dt_s
        )

    def _suffer(self, name: str, amount: float) -> None:
        size = self.options.upsets
        if name == "crust_kg":
            self.cell["slow_kg"] += size * amount
        elif name == "new_anode_mv":
            self.cell["new_anode_mv"] += size * amount
            self.cell["temperature_c"] -= size * NEW_ANODE_CHILL_K
        else:
            change, self._standing[name] = amount - self._standing.get(name, 0.0), amount
            self._upsets[self.disturbance.indices[name.partition("/")[0]]] += size * change

    def operate(self, panel: Panel) -> None:
        if 0 < self.options.days <= len(self.crew.days):
            self.finished = True
        self.crew.work(panel)

    def summary(self) -> dict[str, str]:
        lines = {}
        for number, day in list(enumerate(self.crew.days, 1))[-3:]:
            advice = "no advice" if isnan(day.advice_kg) else f"advice {day.advice_kg:,.0f} kg"
            lines[f"Tap {number}"] = (
                f"{day.tapped_kg:,.0f} kg ({advice}; by the book {day.own_order_kg:,.0f} kg)"
            )
        if made_kg := self.cell["made_kg"]:
            lines["Current efficiency"] = (
                f"{100 * made_kg / cell.faraday_kg(self.cell['charge_ka_s'], 1.0):.1f} %"
            )
            lines["Energy"] = f"{self.cell['energy_kwh'] / made_kg:.2f} kWh/kg"
        return lines | {"Anode effects": f"{self.truth['anode_effects']:.0f}"}
