"""The pan station as the bench sees it: its instruments, its valves and the lab."""

from dataclasses import dataclass
from math import inf

import numpy as np
from pydantic import Field

from firmware_io.schema import Settings
from hil.panel import Panel
from hil.plant import Plant, Sensor, Valve
from hil.plants.sugar_pan import station
from hil.plants.sugar_pan.upsets import strike_upsets, timed_upsets

LAB_PURITY_ERROR = 0.003
PERCENT = (0.0, 100.0)
STRIKE_TRUTHS = ("brix", "volume", "crystal_size", "crystal_content", "false_grain", "colour", "steam_used")


@dataclass(frozen=True)
class Strike:
    """What was in the pan when it was dropped."""

    minutes: float  # From the first pull of vacuum.
    brix: float
    volume_m3: float
    crystal_size_um: float
    crystal_content_percent: float
    false_grain_percent: float
    colour_iu: float
    steam_t: float


class SugarPan(Plant):
    """A 48 m³ batch vacuum pan that boils cane sugar, fed from a dilution tank."""

    class Options(Settings):
        strikes: int = Field(1, ge=0)
        """How many strikes the pan boiler starts before the run is over. With 0, starting is left to you."""
        upsets: float = Field(1.0, ge=0, le=2)
        """The size of the random disturbances, where 1 is an ordinary day."""

    title = "Sugar vacuum pan"
    truths = station.TRUTHS
    disturbances = station.DISTURBANCES
    sensors = {
        "brix": Sensor(noise=0.1, lag_s=10.0, spikes_per_h=6.0, spike=2.0, limits=PERCENT),  # Bubbles.
        "liquor_brix": Sensor(noise=0.1, lag_s=5.0, limits=PERCENT),
        "volume": Sensor(noise=0.15, spikes_per_h=3.0, spike=2.0, limits=(0.0, 60.0)),  # Boiling surges.
        "temperature": Sensor(noise=0.1, lag_s=20.0),
        "vapour_pressure": Sensor(noise=0.15, lag_s=2.0),
        "steam_pressure": Sensor(noise=1.5, lag_s=2.0),
        "supply_pressure": Sensor(noise=1.5, lag_s=2.0),
        "tank_brix": Sensor(noise=0.2, lag_s=10.0),
        "tank_temperature": Sensor(noise=0.2, lag_s=10.0),
        "tank_level": Sensor(noise=0.5, lag_s=10.0, limits=PERCENT),
        **{
            f"{name}_position": Sensor(of=f"{name}_valve", noise=0.1, limits=PERCENT)
            for name in ("steam", "feed", "water", "syrup", "dilution")
        },
    }
    valves = {
        "steam_valve": Valve(lag_s=8.0, stiction=1.0, limits=PERCENT),
        "feed_valve": Valve(lag_s=8.0, stiction=1.5, limits=PERCENT),
        "water_valve": Valve(lag_s=5.0, stiction=1.5, limits=PERCENT),
        "syrup_valve": Valve(lag_s=8.0, stiction=1.5, limits=PERCENT),
        "dilution_valve": Valve(lag_s=5.0, stiction=1.5, limits=PERCENT),
        "vacuum_valve": Valve(lag_s=10.0, stiction=1.0, limits=PERCENT),
        "seed_valve": Valve(rate_per_s=0.2, limits=(0.0, 1.0)),
        "discharge_valve": Valve(rate_per_s=0.1, limits=(0.0, 1.0)),
    }
    max_step_s = 2.5
    demo_speed = 200.0
    shown = (
        *("strike.phase", "boiler", "brix", "brix_target", "volume", "temperature", "supersaturation"),
        *("steam_pressure", "steam_valve", "feed_valve", "tank_level", "plant.crystal_size"),
    )

    def start(self) -> None:
        self.strikes: list[Strike] = []
        self.upset_size = self.options.upsets
        self._upsets = np.zeros(len(self.disturbances))
        self._timed, self._each_strike = timed_upsets(self.random), self.random("strikes")
        self._lab_errors = self.normals("lab")
        self._next_upset = next(self._timed)
        self._change_syrup_and_seed()
        self._conditions = self.disturbance.array + self.upset_size * self._upsets
        self._station = station.new_station(self._conditions)
        self._began_s = inf  # When this strike first pulled vacuum.
        self.advance(0.0)

    def _change_syrup_and_seed(self) -> None:
        for name, amount in strike_upsets(self._each_strike).items():
            self._upsets[self.disturbance.indices[name]] = amount
        self._sampled = False

    def advance(self, dt_s: float) -> None:
        while self._next_upset[0] <= self.time_s:
            _, name, amount = self._next_upset
            self._upsets[self.disturbance.indices[name]] = amount
            self._next_upset = next(self._timed)
        upsets = self._upsets if self.upset_size == 1.0 else self.upset_size * self._upsets
        np.add(self.disturbance.array, upsets, self._conditions)
        if self._began_s == inf:
            if self.valve["vacuum_valve"] > 10.0 and not self.valve["discharge_valve"]:
                self._began_s = self.time_s
        elif self.valve["discharge_valve"] > 0.0:
            self._note_strike()
        station.advance(self._station, self.valve.array, self._conditions, self.truth.array, dt_s)

    def _note_strike(self) -> None:
        if self.truth["volume"] > 1.0:
            self.strikes.append(self.as_it_stands((self.time_s - self._began_s) / 60.0))
            self._change_syrup_and_seed()
        self._began_s = inf

    def as_it_stands(self, minutes: float) -> Strike:
        return Strike(minutes, *(self.truth[name] for name in STRIKE_TRUTHS))

    def operate(self, panel: Panel) -> None:
        """The pan boiler starts each strike, and enters the purity that the lab found in its syrup."""
        if "strike.state" not in panel:
            return
        if not self._sampled and "syrup_purity" in panel and panel.state("strike.phase") == "charge":
            purity = self._conditions[self.disturbance.indices["syrup_purity"]]
            panel.set("syrup_purity", round(float(purity) + LAB_PURITY_ERROR * next(self._lab_errors), 3))
            self._sampled = True
        if self.options.strikes and panel.state("strike.state") in ("idle", "complete"):
            if len(self.strikes) >= self.options.strikes:
                self.finished = True
            elif not panel.pending:
                panel.set("strike.command", "start")

    def summary(self) -> dict[str, str]:
        if not self.strikes:
            truth = self.truth
            return {"In the pan": f"{truth['volume']:.1f} m³ at {truth['brix']:.1f} Brix"}
        last = self.strikes[-1]
        return {
            "Strike time": f"{last.minutes:.0f} min",
            "Massecuite": f"{last.volume_m3:.1f} m³ at {last.brix:.1f} Brix",
            "Crystals": f"{last.crystal_size_um:.0f} µm, {last.crystal_content_percent:.0f} % of the mass",
            "False grain": f"{last.false_grain_percent:.2f} % of the crystals",
            "Sugar colour": f"{last.colour_iu:.0f} IU",
            "Steam": f"{last.steam_t:.1f} t",
        }
