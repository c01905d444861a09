"""Rebuilds the dryer's models from simulated batches."""

from pathlib import Path

import numpy as np

from edgectl.learn import Table, Trained, train
from edgectl.learn.methods.bayesnet import BayesNet
from edgectl.learn.methods.dynamics.method import Dynamics
from hil.campaign import TUNING_SEED
from hil.plants.drum_dryer import DrumDryer
from hil.plants.drum_dryer.strategies import CONVENTIONAL, TARGETS, WITHOUT_NETWORK
from hil.sim.recording import Recording
from hil.virtual import VirtualBench
from models_onnx.history import exported

FIRST_SEED = TUNING_SEED + 20_000_000
QUALITIES = ("moisture", "temperature", "cooled_moisture")
DISTURBANCES = ("inlet_moisture", "throughput", "steam_supply")
# The study's 15 factors, then what the config derives from the throughput and the inlet moisture.
FACTORS = (
    *("cut_width", "inlet_moisture", "tunnel_valve", "total", "tunnel_steam"),
    *("exhaust_damper", "zone2_valve", "zone1_valve", "air_damper", "air_valve"),
    *("hood_pressure", "air_speed", "wall1", "wall2", "air_temperature"),
    *("bed", "thinness", "mixed_inlet"),
)
LONGEST_S = 4 * 3600
TESTING = {f"blocks.{target}.start": "running" for target in TARGETS}


def build(folder: Path) -> None:
    table = excited_history()
    dynamics(table).save(folder / "dynamics.npz")
    dynamics(table, layers=(0,)).save(folder / "linear.npz")
    runs = [routine_batch(number, folder / "dynamics.npz") for number in range(80)]
    network(exported(runs)).save(folder / "quality.onnx")


def excited_history(batches: int = 40) -> Table:
    """Two-hour batches under the PI loop, at several throughputs, with a test signal on each target."""
    names, runs = (*QUALITIES[:2], *TARGETS, *DISTURBANCES), []
    for number in range(batches):
        plant = DrumDryer(FIRST_SEED + number, batch="2h")
        plant.disturbance["feed_kg_h"] = plant.random("recipe").uniform(4800.0, 5300.0)
        seeds = {f"blocks.{target}.seed": number for target in TARGETS}
        bench = VirtualBench(plant, overrides=CONVENTIONAL | WITHOUT_NETWORK | TESTING | seeds)
        run = bench.run(LONGEST_S, [*names, "batch.production"])
        runs.append(_rows_of(run, names, during="batch.production"))
    return exported(runs)


def dynamics(table: Table, layers: tuple[int, ...] = (16, 12)) -> Trained:
    gains = {f"moisture:{target}": "-" for target in TARGETS} | {"moisture:temperature": "0"}
    options = {"valves": TARGETS, "gains": gains, "control_period": "15s", "layers": layers}
    options["structure"] = "elm"
    return train(Dynamics.model_validate(options), table, target=QUALITIES[:2], inputs=DISTURBANCES, lags=32)


def routine_batch(number: int, dynamics_path: Path | None = None) -> Recording:
    """An ordinary batch, logged every 6 s. The strategies take turns, and each shift has its own settings."""
    plant = DrumDryer(FIRST_SEED + 1000 + number)
    chance = plant.random("recipe")
    settings: dict[str, object] = {
        "blocks.air_flow.value": chance.uniform(47.0, 53.0),
        "blocks.exhaust_trim.value": chance.uniform(0.0, 5.0),
        "blocks.tunnel_loop.setpoint": chance.uniform(380.0, 420.0),
    }
    if number % 2:
        settings |= CONVENTIONAL
    elif dynamics_path:
        settings["blocks.mpc.model"] = str(dynamics_path.absolute())
    bench = VirtualBench(plant, overrides=settings | WITHOUT_NETWORK)
    run = bench.run(LONGEST_S, [*FACTORS, *QUALITIES, "feeding", "batch.production"], every_s=6.0)
    # The head's factors stay, as the past of the rows after it.
    for name in QUALITIES:
        run[name][run["batch.production"] == 0] = np.nan
    return _rows_of(run, (*FACTORS, *QUALITIES), during="feeding")


def network(table: Table) -> Trained:
    """Its lags reach back six minutes, since leaf spends five in the drum."""
    return train(BayesNet(), table, target=QUALITIES, inputs=FACTORS, lags=60)


def _rows_of(run: Recording, names: tuple[str, ...], during: str) -> Recording:
    rows = np.flatnonzero(run[during] == 1)
    return Recording(run.time_s[rows], run.cycle[rows], {name: run[name][rows] for name in names})
