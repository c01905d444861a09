"""The strategies as changes to the shipped config, and what tuning may move in each."""

from collections.abc import Mapping
from typing import Any

TARGETS = ("wall1_target", "wall2_target", "air_target")
WITHOUT_NETWORK: dict[str, Any] = {"blocks.quality": None}
CONVENTIONAL: dict[str, Any] = {
    "blocks.mpc": None,
    "blocks.wall1_target.source": "batch.wall1",
    "blocks.wall2_target.source": "moisture_loop",
    "blocks.air_target.source": "batch.air",
}
OVERRIDES: dict[str, dict[str, Any]] = {
    "conventional": CONVENTIONAL,
    "learned": {},
    "linear": {"blocks.mpc.model": "../../../models_onnx/drum_dryer/linear.npz"},
    "frozen": {"blocks.mpc.learning": "frozen"},
    "zone_two": {
        "blocks.mpc.valves.wall1": None,
        "blocks.mpc.valves.air": None,
        "blocks.wall1_target.source": "batch.wall1",
        "blocks.air_target.source": "batch.air",
    },
}

# Each key with its lowest and highest value, in seconds if it is a duration.
SEQUENCE_RANGES = {
    "blocks.head_drop.value": (0, 40),
    "blocks.batch.phases.2.min_time": (0, 200),
    "blocks.batch.phases.3.min_time": (0, 250),
    "blocks.batch.phases.4.confirm": (15, 240),
    "blocks.batch.phases.6.min_time": (0, 150),
    "blocks.batch.phases.7.min_time": (0, 350),
    "blocks.batch.phases.8.set.speed": (10, 15),
    "blocks.batch.phases.8.set.exhaust": (0, 50),
}
PI_RANGES = {
    "blocks.moisture_loop.gain": (2, 50),
    "blocks.moisture_loop.integral_time": (40, 1200),
    "blocks.moisture_loop.min_move": (0, 3),
    "blocks.smooth_moisture.time": (3, 120),
    "blocks.moisture_gain.value": (0, 40),
    "blocks.flow_gain.value": (0, 40),
    "blocks.load_delayed.time": (3, 250),
    "blocks.load_shaped.time": (5, 300),
    "blocks.load_shaped.lead": (0, 200),
    "blocks.supply_gain.value": (0, 2),
    "blocks.supply_shaped.time": (3, 120),
}
MPC_RANGES = {
    "blocks.mpc.controlled.moisture.tolerance": (0.02, 0.3),
    "blocks.mpc.controlled.temperature.tolerance": (0.2, 2),
    "blocks.mpc.valves.wall1.max_move": (0.1, 5),
    "blocks.mpc.valves.air.max_move": (0.2, 5),
}


def ranges_of(strategy: str) -> Mapping[str, tuple[float, float]]:
    """The sequence is tuned with the PI loop, and every other strategy takes it as it is."""
    ranges = SEQUENCE_RANGES | PI_RANGES if strategy == "conventional" else MPC_RANGES
    removed = tuple(f"{key}." for key, value in OVERRIDES[strategy].items() if value is None)
    return {key: ends for key, ends in ranges.items() if not key.startswith(removed)}
