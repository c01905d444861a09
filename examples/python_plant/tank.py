"""A plant of your own: a tank that drains through an orifice."""

from math import sqrt

from hil.plant import Plant, Sensor, Valve

AREA_M2 = 2.0
FULL_FLOW_M3_S = 0.04


class Tank(Plant):
    title = "Buffer tank"
    truths = {"level": "m"}
    sensors = {"level": Sensor(noise=0.003, lag_s=1.0)}
    valves = {"inlet": Valve(lag_s=3.0, stiction=0.5, initial=50.0, limits=(0.0, 100.0))}
    disturbances = {"outlet": 0.0141}  # Cubic metres a second, under one metre of head.
    shown = ("level", "level_loop.setpoint", "inlet", "plant.outlet")

    def start(self) -> None:
        self.truth["level"] = 2.0

    def advance(self, dt_s: float) -> None:
        inflow = FULL_FLOW_M3_S * self.valve["inlet"] / 100
        outflow = self.disturbance["outlet"] * sqrt(self.truth["level"])
        self.truth["level"] = max(0.0, self.truth["level"] + (inflow - outflow) * dt_s / AREA_M2)
