"""An ordinary controller for the tank, drawn from a seed, with the day's work that it has to do."""

import os
from cmath import sqrt
from dataclasses import dataclass
from random import Random

VALVE, VALVE_REGISTER, HEARTBEAT_REGISTER = "feed_valve", 100, 200
OVERFULL = 45.0
LEAK = 2 / 3  # The flow, in percent, that each unit of level drives out of the tank.
BAR_PER_FLOW = 0.05
OVERRIDE_FLOW = 54  # The flow at which the pressure loop takes over.
TOPS = {"level": 50, "gauge": 50, "draw": 50, "flow": 110, "pressure": 6, "position": 105, "remote": 1}
FLOW_GAIN, FLOW_INTEGRAL_S = 0.8, 1.0
PRESSURE_GAIN, PRESSURE_INTEGRAL_S = 10.0, 2.0
SMOOTHING_S = 1.0


@dataclass(frozen=True)
class Signal:
    device: str
    poll_s: float
    # What the tuning makes of a reading that is one unit off: a move in percent, repeated in this time.
    gain: float = 0.0
    repeat_s: float = 1.0


class Design:
    def __init__(self, seed, ticks):
        random = Random(f"design {seed}")
        pick, chance = random.choice, lambda share: random.random() < share
        self.ticks = ticks
        self.cycle_s = pick((0.1, 0.1, 0.2, 0.25))
        self.fill_rate = random.uniform(0.04, 0.06)  # Level a second, for each percent of flow.
        self.gain, self.integral_s = round(random.uniform(3, 5), 1), random.randint(10, 15)
        self.derivative_s = pick((0, 0, 0, 1, 2))
        self.structure = pick(("single", "single", "cascade", "override"))
        self.path = pick((None, None, None, "pv lag", "pv formula", "output lag", "output formula"))
        self.limits = pick(((0, 100), (0, 100), (0, 65), (10, 80)))
        self.max_rate = pick((5.0, 5.0, 10.0, 25.0, None))
        self.holds, self.resumes, self.heartbeat = chance(0.2), chance(0.3), chance(0.25)
        self.refreshes = chance(0.85)
        self.watchdog_s = pick((3.0, 5.0)) if self.refreshes and chance(0.4) else None
        self.wiring = pick(("direct", "direct", "direct", "direct", "gateway", "converter"))
        self.shares_a_link = self.wiring != "direct"
        self.signals = self._signals(pick, chance)
        self.guard = "gauge" if "gauge" in self.signals else "level"
        self.devices = sorted({"rio", *(signal.device for signal in self.signals.values())})
        self.setpoints = self._steps(random, 30.0, 24, 35, 4)
        self.draws = self._steps(random, 20.0, 10, 32, 10)
        self.noise = [random.gauss(0, 0.02) for _ in range(min(ticks, 4093))]

    def _signals(self, pick, chance):
        cycle_s, rack = self.cycle_s, pick(("rio", "rio", "rack"))
        poll_s = pick((1.0, 2.0)) if chance(0.2) else cycle_s
        # Half of the tank's answer to a move comes in about 4 s, sooner than the integral's.
        signals = {"level": Signal(rack, poll_s, self.gain, 4.0)}
        if chance(0.5):
            signals["gauge"] = Signal(rack, cycle_s)
        if chance(0.3):
            signals["draw"] = Signal(rack, cycle_s, 1.0, 4.0)
        if self.structure == "cascade":
            signals["flow"] = Signal(rack, cycle_s, FLOW_GAIN, FLOW_INTEGRAL_S)
        if self.structure == "override":
            signals["pressure"] = Signal(rack, cycle_s, PRESSURE_GAIN, PRESSURE_INTEGRAL_S)
        if chance(0.3):
            signals["position"] = Signal("rio", cycle_s)
        if chance(0.3):
            signals["remote"] = Signal(pick(("rio", "plc")), cycle_s)
        return signals

    def _steps(self, random, value, low, high, largest):
        steps, tick = {}, 0
        while tick < self.ticks:
            tick += round(random.uniform(20, 90) / self.cycle_s)
            steps[tick] = value = round(
                random.uniform(max(low, value - largest), min(high, value + largest)), 1
            )
        return steps

    @property
    def settling_s(self):
        """The slowest time constant of a textbook PI loop with this tuning on this tank."""
        loop = self.gain * self.fill_rate
        half = (loop + LEAK * self.fill_rate) / 2
        return 1 / (half - sqrt(half**2 - loop / self.integral_s).real)

    def place(self, device):
        """The port and the unit id."""
        number = self.devices.index(device)
        return (5020, 1 + number) if self.shares_a_link else (5020 + number, 1)

    def toml(self, label="", action="reverse"):
        # Nothing connects to it. Each process has its own, as a machine lets one controller arm a register.
        host = "127." + ".".join(map(str, os.getpid().to_bytes(3)))
        tables = {"controller": {"name": f"outcomes-{os.getpid()}", "cycle": f"{self.cycle_s}s"}}
        scheme = "modbus+rtu+tcp" if self.wiring == "converter" else "modbus+tcp"
        for name in self.devices:
            port, unit = self.place(name)
            tables[f"devices.{name}"] = {"url": f"{scheme}://{host}:{port}", "unit_id": unit}
        tables["devices.rio"]["heartbeat"] = f"holding:{HEARTBEAT_REGISTER}" if self.heartbeat else None
        for name, signal in self.signals.items():
            tables[f"inputs.{name}"] = {
                "device": signal.device,
                "register": f"input:{self.inputs_of(signal.device).index(name)}",
                "scale": 0.01,
                "valid": [0, TOPS[name]],
                "poll": f"{signal.poll_s}s" if signal.poll_s != self.cycle_s else None,
            }
        tables["inputs.level"]["label"] = label or None
        blocks, source = self._blocks(action)
        tables |= {f"blocks.{name}": block for name, block in blocks.items()}
        tables[f"outputs.{VALVE}"] = self._output(source)
        tables["interlocks.overfull"] = {
            "when": f"{self.guard} > {OVERFULL}",
            "outputs": [VALVE],
            "value": 0 if self.holds else None,
        }
        return "\n".join(
            f"[{name}]\n"
            + "".join(f"{key} = {value!r}\n" for key, value in keys.items() if value is not None)
            for name, keys in tables.items()
        )

    def inputs_of(self, device):
        return [name for name, signal in self.signals.items() if signal.device == device]

    def _blocks(self, action):
        source, loop = "level_loop", _pid("level", 30.0, self.gain, self.integral_s)
        loop["action"] = action
        loop["derivative_time"] = f"{self.derivative_s}s" if self.derivative_s else None
        loop["feedforward"] = "draw" if "draw" in self.signals else None
        blocks = {source: loop}
        if self.path == "pv lag":
            blocks["smooth"] = {"kind": "lag", "input": "level", "time": f"{SMOOTHING_S}s"}
        elif self.path == "pv formula":
            blocks["smooth"] = {"kind": "formula", "formula": "0.99 * level + 0.3"}
        elif self.path == "output lag":
            blocks[source := "shaped"] = {"kind": "lag", "input": "level_loop", "time": f"{SMOOTHING_S}s"}
        elif self.path == "output formula":
            blocks[source := "shaped"] = {"kind": "formula", "formula": "level_loop + 10"}
        if "smooth" in blocks:
            loop |= {"pv": "smooth", "setpoint_limits": [0, 50]}
        if self.structure == "cascade":
            blocks["flow_loop"] = _pid("flow", source, FLOW_GAIN, FLOW_INTEGRAL_S)
            source = "flow_loop"
        elif self.structure == "override":
            blocks["pressure_loop"] = _pid(
                "pressure", OVERRIDE_FLOW * BAR_PER_FLOW, PRESSURE_GAIN, PRESSURE_INTEGRAL_S
            )
            blocks["lowest"] = {"kind": "selector", "select": "min", "inputs": [source, "pressure_loop"]}
            source = "lowest"
        return blocks, source

    def _output(self, source):
        return {
            "device": "rio",
            "register": f"holding:{VALVE_REGISTER}",
            "scale": 0.01,
            "source": source,
            "limits": list(self.limits),
            "max_rate": self.max_rate,
            "safe": "hold" if self.holds else 0,
            "start": "auto",
            "on_recovery": "resume" if self.resumes else None,
            "refresh": None if self.refreshes else "never",
            "readback": "position" if "position" in self.signals else None,
            "permit": "remote" if "remote" in self.signals else None,
        }


def _pid(pv, setpoint, gain, integral_s):
    tuning = {"gain": gain, "integral_time": f"{integral_s}s", "action": "reverse"}
    return {"kind": "pid", "pv": pv, "setpoint": setpoint, **tuning}
