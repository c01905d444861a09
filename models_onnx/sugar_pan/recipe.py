"""Rebuilds the pan's models. Each is trained on strikes that were boiled with the ones before it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgectl.learn import train
from edgectl.learn.elm import Elm
from edgectl.learn.filter.method import Filter
from hil.campaign import TUNING_SEED
from hil.plants.sugar_pan import SugarPan
from hil.recording import Recording
from hil.virtual import VirtualBench
from models_onnx.history import exported

FILTERED = ("brix", "liquor_brix", "volume", "temperature")
CRYSTAL_INPUTS = ("clean.brix", "clean.liquor_brix", "clean.temperature", "syrup_purity")
# On a real pan these would be the lab's results.
CRYSTAL_TRUTHS = {
    "plant.supersaturation": "supersaturation",
    "plant.headroom": "headroom",
    "plant.crystal_content": "content",
}
FIRST_SEED = TUNING_SEED + 10_000_000
LONGEST_S = 8 * 3600

WITHOUT_SOFT_SENSORS = {
    "blocks.crystal": None,
    "blocks.supersaturation.formula": "0",
    "blocks.headroom.formula": "1",
}
WITHOUT_FILTER = {
    "blocks.clean": None,
    "blocks.brix_target.input": "volume",
    "blocks.brix_error.formula": "brix - brix_target",
}


def build(folder: Path) -> None:
    build_filter(folder)
    build_soft_sensors(folder)


def build_filter(folder: Path) -> None:
    overrides = WITHOUT_FILTER | WITHOUT_SOFT_SENSORS
    runs = [_boil(SugarPan(FIRST_SEED + run), overrides, FILTERED, "strike.boiling") for run in range(6)]
    train(Filter(hidden=32), exported(runs), inputs=FILTERED).save(folder / "filter.npz")


def build_soft_sensors(folder: Path) -> None:
    """From strikes boiled well and badly, since it must be right when a strike goes wrong."""
    runs = []
    for run in range(60):
        plant = SugarPan(FIRST_SEED + 100 + run, upsets=1.5)
        chance = plant.random("recipe")
        plant.disturbance["syrup_purity"] = chance.uniform(0.83, 0.89)
        shift = chance.uniform(-1.0, 1.0)
        overrides = WITHOUT_SOFT_SENSORS | {
            "blocks.clean.model": str(folder / "filter.npz"),
            "blocks.vacuum_loop.setpoint": chance.uniform(13.0, 24.0),
            "blocks.strike.phases.5.set.steam": chance.uniform(90.0, 210.0),
            "blocks.brix_target.points": [[16, 84.8 + shift], [48, 90.5 + shift]],
        }
        runs.append(_boil(plant, overrides, (*CRYSTAL_INPUTS, *CRYSTAL_TRUTHS), "strike.boiling", every_s=5))
    table = exported(runs, CRYSTAL_TRUTHS)
    method = Elm(hidden=96, updatable=False)
    trained = train(method, table, target=list(CRYSTAL_TRUTHS.values()), inputs=CRYSTAL_INPUTS, lags=0)
    trained.save(folder / "crystal.onnx")


def _boil(
    plant: SugarPan, overrides: Mapping[str, Any], names: Sequence[str], during: str, every_s: float = 0.0
) -> Recording:
    """One strike, of which only the rows in which the signal `during` is 1 are kept."""
    run = VirtualBench(plant, overrides=overrides).run(LONGEST_S, [*names, during], every_s)
    rows = np.flatnonzero(run[during] == 1)
    return Recording(run.time_s[rows], run.cycle[rows], {name: run[name][rows] for name in names})
