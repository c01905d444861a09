from pathlib import Path

import numpy as np
import pytest

import models_onnx
from hil.plants.leaf_conditioning import LeafConditioning
from hil.plants.leaf_conditioning.campaign import LeafCampaign
from hil.plants.leaf_conditioning.strategies import CONVENTIONAL, batch_records
from hil.virtual import VirtualBench
from tests.learn.commands import solve

MODELS = Path(models_onnx.__file__).parent / "leaf_conditioning"


@pytest.mark.parametrize(("held_over", "change"), [(0, -0.394), (1, -0.432)])
def test_the_published_formulas_give_their_check_values(held_over, change):
    drums = "drum_room_temperature=28 leaf_moisture=12 conditioning_water=300 steam_valve=40 casing_water=50"
    bins = f"room_temperature=28 room_humidity=60 casing_ratio=1 held_over={held_over}"
    found = solve(MODELS / "published.onnx", *drums.split(), *bins.split())
    assert found["cased_moisture"] == pytest.approx(21.63, abs=0.005)
    assert found["change"] == pytest.approx(change, abs=0.0005)
    assert found["inlet_moisture"] == pytest.approx(21.63 + change, abs=0.005)


def test_the_shipped_chain_asks_for_water_as_physics_would():
    usual = {"leaf_moisture": 12, "room_temperature": 26, "room_humidity": 60, "held_over": 0}

    def water(**changes):
        given = (f"{name}={value}" for name, value in (usual | changes).items())
        return solve(MODELS / "line.onnx", "--for", "water", "inlet_moisture=21", *given)["water"]

    assert water(leaf_moisture=12.5) < water() < water(held_over=1)
    assert water(room_humidity=70) < water() < water(room_temperature=30)


@pytest.mark.slow
def test_a_month_meets_the_targets():
    conventional, learned = (LeafCampaign().run(name, 41, {}).metrics for name in ("conventional", "learned"))
    assert learned["inlet_sd"] <= min(0.10, conventional["inlet_sd"] / 2)
    assert learned["cpk_share"] >= 0.9


def test_a_new_intercept_is_followed_at_once_and_is_no_surprise():
    line = LeafConditioning(2, batches=5, rezero_every=2)
    record = batch_records(line, {}, ["inlet.mean", "inlet_intercept", "model_bias"])
    assert np.abs(np.diff(record["inlet_intercept"])).max() > 0.25
    assert np.abs(record["inlet.mean"] - 21).max() < 0.2
    assert np.abs(record["model_bias"]).max() < 0.12


def test_ordinary_batches_raise_no_alarm():
    events = VirtualBench(LeafConditioning(6, batches=3)).run(9 * 3600).events
    assert [event.state for _, event in events].count("complete") == 3
    assert not [event for _, event in events if event.kind == "alarm"]


def test_every_strategy_meets_the_same_days():
    names = ["leaf.mean", "humidity.mean", "held_over"]
    first, second = (
        batch_records(LeafConditioning(7, batches=3), each, names) for each in (CONVENTIONAL, {})
    )
    assert all(np.allclose(first[name], second[name]) for name in names)
