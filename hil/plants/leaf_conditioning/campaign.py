"""Months of batches, with the water set from the last batch or by solving the chained models backwards."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hil.campaign import Campaign, Knob, Metric, Outcome, Trace
from hil.plants.leaf_conditioning.plant import LeafConditioning
from hil.plants.leaf_conditioning.strategies import CONVENTIONAL, MASS_BALANCE, batch_records

OVERRIDES: dict[str, Mapping[str, Any]] = {
    "conventional": CONVENTIONAL,
    "mass_balance": MASS_BALANCE,
    "learned": {},
}
TARGET = 21.0


class LeafCampaign(Campaign):
    title = "Leaf conditioning line"
    run_name = "month"
    default_runs = 5
    x_label = "Batch"
    strategies = {
        "conventional": "The water follows from how the last batches came out",
        "mass_balance": "The same, and from the incoming leaf's moisture by the balance of water",
        "learned": "Two chained regressions are solved for the water; the last batches correct their bias",
    }
    metrics = {
        "inlet_sd": Metric("SD between batches at the dryer's inlet", "points"),
        "cpk_share": Metric("Batches with Cpk above 1.33", better="higher"),
        "inlet_rmse": Metric("Batch means from the target, RMS", "points"),
        "true_sd": Metric("SD between batches of the true moisture", "points"),
    }
    notes = (
        "A month is 30 batches, one a day, in a season that follows from the seed. Cpk is against 21 ± 1 %.",
        "Moisture is by the inlet meter, as a plant would score it. The meter is re-zeroed once a month, "
        "to within 0.3 points; every strategy follows it, and only the true SD shows that.",
    )

    def run(self, strategy: str, seed: int, settings: Mapping[str, Any]) -> Outcome:
        line = LeafConditioning(seed)
        record = batch_records(
            line, {**OVERRIDES[strategy], **settings}, ["inlet.mean", "inlet.cpk", "water_used"]
        )
        means, numbers = record["inlet.mean"], np.arange(len(record)) + 1
        metrics = {
            "inlet_sd": float(means.std(ddof=1)),
            "cpk_share": float(np.mean(record["inlet.cpk"] > 1.33)),
            "inlet_rmse": float(np.sqrt(np.mean((means - TARGET) ** 2))),
            "true_sd": float(np.std([batch.moisture for batch in line.batches], ddof=1)),
        }
        traces = {
            "Moisture at the dryer's inlet, %": Trace(numbers, means, np.full(len(means), TARGET)),
            "Water, kg/t": Trace(numbers, record["water_used"]),
            "Cpk": Trace(numbers, record["inlet.cpk"], np.full(len(means), 1.33)),
        }
        return Outcome(metrics, traces)

    def knobs(self, strategy: str) -> Mapping[str, Knob]:
        return {f"blocks.{'bias' if strategy == 'learned' else 'carry'}_share.value": Knob(0.3, 0.02, 1.0)}

    def cost(self, metrics: Mapping[str, float]) -> float:
        return metrics["inlet_rmse"]
