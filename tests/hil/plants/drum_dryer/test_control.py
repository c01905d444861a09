"""The shipped config and models on a few batches. The full comparison is the campaign's."""

import numpy as np
import pytest

from edgectl.learn import predict, train
from edgectl.learn.methods.bayesnet import BayesNet
from edgectl.models.store import read_model
from hil.campaign import run_campaign
from hil.plants.drum_dryer import DrumDryer
from hil.plants.drum_dryer.campaign import DryerCampaign
from hil.plants.drum_dryer.strategies import CONVENTIONAL, OVERRIDES
from hil.virtual import VirtualBench
from models_onnx.drum_dryer import recipe
from models_onnx.history import exported

MODELS = DrumDryer.folder().parents[2] / "models_onnx" / "drum_dryer"


@pytest.fixture(scope="module")
def results():
    return run_campaign(DryerCampaign(), 6, 1, worker_count=1)


def test_predictive_control_holds_moisture_closer_than_the_tuned_pi_loop(results):
    assert results.ratio("learned", "moisture_iae").value < 0.85
    assert results.ratio("learned", "valve_travel").value < 1.3
    assert results.mean("conventional", "head_tail_kg").value < 0.5 * (35 + 122)


def test_the_network_predicts_in_the_cycle_better_than_a_constant(results):
    shares = results.as_json()["strategies"]["conventional"]
    assert shares["moisture_in_band"] > shares["moisture_constant"]
    assert shares["temperature_in_band"] > 2 * shares["temperature_constant"]


def test_every_strategy_meets_the_same_leaf():
    fed = []
    for overrides in ({}, CONVENTIONAL):
        run = VirtualBench(DrumDryer(3, batch="15min"), overrides=overrides).run(
            3600, ["plant.inlet_moisture"]
        )
        fed.append(run["plant.inlet_moisture"])
    assert np.array_equal(*fed) and fed[0].std() > 0.05


@pytest.mark.parametrize("strategy", OVERRIDES)
def test_every_knob_names_a_setting_and_starts_inside_its_range(strategy):
    knobs = DryerCampaign().knobs(strategy)
    assert all(knob.low <= knob.start <= knob.high for knob in knobs.values())
    lowest = {key: f"{knob.low}s" if knob.unit else knob.low for key, knob in knobs.items()}
    VirtualBench(DrumDryer(), overrides=OVERRIDES[strategy] | lowest)


def test_batches_follow_each_other_and_learning_carries_over():
    plant = DrumDryer(2, batches=2, batch="25min")
    bench = VirtualBench(plant)
    bench.run(7200, each_cycle=lambda bench: bench.panel.state("batch.phase") == "cool")
    learned = bench.controller.blocks["mpc"].coefficients.copy()
    bench.run(7200, each_cycle=lambda bench: len(plant.batches) == 2)
    assert learned.any() and np.array_equal(bench.controller.blocks["mpc"].coefficients, learned)
    bench.run(7200)
    assert plant.finished and abs(plant.batches[1].mean_error) < 0.15
    assert not [event for _, event in bench.events if event.name in ("trip", "mpc.fallback")]


@pytest.mark.slow
def test_training_on_a_few_batches_finds_the_drums_true_gains():
    gains = recipe.dynamics(recipe.excited_history(4), layers=(0,)).summary()["gains"]
    on_moisture = [row["gain"] for row in gains if row["output"] == "moisture"]
    assert on_moisture == pytest.approx([-0.038, -0.037, -0.018], rel=0.3)


def test_the_shipped_network_reports_influences():
    influences = read_model(MODELS / "quality.onnx").card.details["influences"]
    assert (
        influences["moisture"]["thinness"]["influence"]
        < 0
        < influences["moisture"]["mixed_inlet"]["influence"]
    )
    assert influences["temperature"]["wall2"]["influence"] > 0


@pytest.mark.slow
def test_the_network_improves_as_batches_accrue(tmp_path):
    path = tmp_path / "quality.onnx"
    first, more, fresh = (
        exported([recipe.routine_batch(number) for number in range(*span)])
        for span in ((100, 102), (102, 110), (110, 128))
    )

    def errors():
        predicted = predict(path, fresh).matrix(recipe.QUALITIES)
        return np.sqrt(np.nanmean((predicted - fresh.matrix(recipe.QUALITIES)) ** 2, axis=0))

    recipe.network(first).save(path)
    before = errors()
    train(BayesNet(), more, update=path).save(path)
    assert (errors() < 0.9 * before).all()
