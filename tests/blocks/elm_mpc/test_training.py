"""`train dynamics`, on plants whose true answer is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

from edgectl.blocks.elm_mpc import loads
from edgectl.blocks.elm_mpc.model import Learning
from edgectl.blocks.elm_mpc.reading import dynamics_model
from edgectl.errors import InputError
from edgectl.learn import Table, predict, train
from edgectl.learn.methods.dynamics.method import Dynamics
from edgectl.learn.methods.dynamics.tuning import tune
from edgectl.models.store import parse_npz
from tests.blocks.elm_mpc.mixer import CONVENTIONAL, Mixer, fit, table_of

GAIN, DEAD_TIME_S, LAG_S = -0.8, 30.0, 60.0


def first_order(rows=3000, period_s=10.0, seed=0):
    """Open-loop steps on a lag with dead time."""
    rng = np.random.default_rng(seed)
    valve = np.repeat(rng.uniform(30, 70, rows // 10), 10)
    pole = np.exp(-period_s / LAG_S)
    delay = [0.0] * (1 + round(DEAD_TIME_S / period_s))
    moisture = 14 + lfilter([*delay, GAIN * (1 - pole)], [1, -pole], valve - 50) + rng.normal(0, 0.05, rows)
    return {"steam": valve, "moisture": moisture, "idle": np.repeat(rng.normal(size=rows // 10), 10)}


def trained_on(columns, inputs=("steam",), **options):
    table = Table.from_arrays(columns, period_s=10.0)
    return train(Dynamics(**options), table, target="moisture", inputs=inputs, lags=15)


def test_it_recovers_a_known_gain_dead_time_and_lag():
    (pid,) = trained_on(first_order()).summary()["pid"]
    assert pid["process_gain"] == pytest.approx(GAIN, rel=0.03)
    assert pid["dead_time_s"] == pytest.approx(DEAD_TIME_S, abs=3)
    assert pid["lag_s"] == pytest.approx(LAG_S, rel=0.1)
    assert pid["action"] == "direct"


def test_it_names_the_signs_that_the_block_will_ask_for():
    unsigned, signed = trained_on(first_order()), trained_on(first_order(), gains={"moisture:steam": "-"})
    assert "--gains moisture:steam=-" in "".join(unsigned.outcome.lines())
    assert "--gains" not in "".join(signed.outcome.lines())


def test_pi_settings_follow_the_simc_rule():
    times_s = np.arange(1, 61) * 10.0
    tuning = tune("steam", "moisture", 2 * (1 - np.exp(-np.maximum(times_s - 40, 0) / 100)), 10.0)
    assert (tuning.gain, tuning.integral_time_s) == pytest.approx((100 / (2 * 80), 100), rel=0.05)


def test_the_pi_settings_hold_the_plant_that_they_came_from(trained):
    pairs = {(pid["output"], pid["valve"]): pid for pid in trained.summary()["pid"]}
    hot = pairs["temperature", "hot"]
    settings = {"gain": hot["gain"], "integral_time": f"{hot['integral_time_s']}s", "action": hot["action"]}
    plant = Mixer(
        CONVENTIONAL, overrides={f"blocks.hot_loop.{key}": value for key, value in settings.items()}
    )
    plant.draw_step = 0.0
    plant.rig.set("hot_loop.setpoint", 54)
    temperature = plant.run(500)["temperature"]
    assert temperature.max() < 56 and temperature[-100:] == pytest.approx(54, abs=0.4)


def test_free_runs_are_scored_on_held_out_rows_beside_the_linear_fit(trained):
    scores = trained.card.scores["temperature"]
    assert scores["rmse"] < 0.25 * scores["sd"]
    assert scores["horizon_rmse"] < 0.9 * scores["linear_horizon_rmse"] < 0.2 * scores["standstill_rmse"]


def test_predict_runs_free_on_new_data_without_the_target(tmp_path):
    trained_on(first_order()).save(tmp_path / "model.npz")
    new = first_order(500, seed=1)
    path = predict(tmp_path / "model.npz", Table.from_arrays({"steam": new["steam"]}, period_s=10.0))
    assert np.abs(path["moisture"].values - new["moisture"])[40:].mean() < 0.02 * new["moisture"].std()


def test_the_report_plots_free_runs_and_step_responses(trained, tmp_path):
    trained.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Step responses" in page and "integral_time" in page and page.count("<figure") >= 2


def test_it_lengthens_the_period_until_the_lags_cover_the_dead_time():
    columns = first_order(20_000, period_s=1.0)
    model = train(
        Dynamics(layers=(0,)), Table.from_arrays(columns, period_s=1.0), target="moisture", inputs=["steam"]
    )
    assert DEAD_TIME_S < model.card.lags * model.card.sample_period_s <= 600


def test_penalties_can_be_fixed(history):
    tight = fit(history, penalties=(0.003, 0.01, 1e5)).card
    assert tight.details["penalties"] == [{"level_share": 0.003, "linear": 0.01, "scheduled": 1e5}] * 2
    scores = tight.scores["temperature"]
    assert scores["horizon_rmse"] == pytest.approx(scores["linear_horizon_rmse"], rel=0.01)


def test_the_same_data_gives_the_same_file():
    assert trained_on(first_order()).content == trained_on(first_order()).content


def test_history_under_feedback_alone_is_refused():
    with pytest.raises(InputError, match=r"too little excitation.*test_signal"):
        fit(Mixer(CONVENTIONAL).run(6000))


def test_a_valve_that_never_moves_is_refused(history):
    with pytest.raises(InputError, match="cold never changes"):
        fit(history | {"cold": np.full(len(history["cold"]), 40.0)})


def test_a_valve_with_no_clear_effect_is_warned_of():
    assert "the clearest gain of idle" in trained_on(first_order(), inputs=("steam", "idle")).warnings()[0]


def test_a_gain_against_the_engineers_sign_is_refused(history):
    with pytest.raises(InputError, match=r"wrong sign: the gain of cold on temperature comes out as -0\.4"):
        fit(history, gains={"temperature:cold": "+"})


def test_an_effect_that_is_ruled_out_is_not_fitted(history):
    ruled_out = {"temperature:draw": "0", "level:cold": "0"}
    pairs = fit(history, gains=ruled_out, layers=(0,), structure="low-order").outcome.model.pairs
    assert (pairs[:, :, 0] != 0).tolist() == [[True, True, False], [True, False, True]]
    model = fit(history, gains=ruled_out, layers=(0,), structure="elm").outcome.model
    weights = model.weights[:, :-1].reshape(2, -1, 5)
    assert not weights[0, :, 4].any() and not weights[1, :, 3].any() and weights[1, :, 2].any()


@pytest.mark.parametrize(
    ("rows", "options", "complaint"),
    [
        (300, {}, "too little data"),
        (3000, {"penalties": (1, 1)}, "three numbers"),
        (3000, {"control_period": "5s"}, "whole number of rows"),
        (3000, {"gains": {"hot:level": "+"}}, "write TARGET:VALVE"),
        (3000, {"valves": ("hot", "level")}, "both a target and a valve"),
    ],
)
def test_what_cannot_work_is_refused(history, rows, options, complaint):
    with pytest.raises(InputError, match=complaint):
        fit({name: values[:rows] for name, values in history.items()}, **options)


def test_an_export_needs_its_valves_named(history):
    with pytest.raises(InputError, match="name the valves"):
        train(Dynamics(), table_of(history), target="level")


def noisy_level(rows=4000):
    """A tank that integrates its valve, and a surge that shows at once. Its meter is very noisy."""
    rng = np.random.default_rng(0)
    valve, surge = np.repeat(rng.normal(size=rows // 10), 10), rng.normal(size=rows)
    level = lfilter([0, 0.1], [1, -1], valve) + 2 * surge
    return {"valve": valve, "surge": surge, "level": level + rng.normal(size=rows)}, level


def level_model(columns, **options):
    method = Dynamics(valves=("valve",), gains={"level:level": "0"}, **options)
    return train(method, Table.from_arrays(columns, period_s=1.0), target="level", inputs=["surge"], lags=2)


def test_the_forecast_of_a_noisy_level_is_far_closer_than_its_meter():
    columns, level = noisy_level()
    model = dynamics_model(parse_npz(level_model(columns, control_period="1s", structure="elm").content))
    gains = loads.one_speed(model.real_shares[0], model.real_shares[0] / 30, 1.0)[None]
    forecaster = model.forecaster(model.timing(np.ones((1, 1))), gains, Learning(1.0, 200, False))
    misses = []
    for row in range(1, 1000):
        readings = np.array([columns["level"][row], columns["valve"][row - 1], columns["surge"][row]])
        forecaster.add(readings, np.full(3, row == 1), row > 3)
        if row > 3:
            forecaster.look_ahead(columns["valve"][row : row + 1])
            misses.append(forecaster.free[0, 0] - level[row] - 0.1 * columns["valve"][row])
    assert np.sqrt(np.mean(np.square(misses))) < 0.45


def test_the_layers_see_only_the_columns_of_the_schedule(history):
    columns, _ = noisy_level(1000)
    network = fit(history, schedule=("temperature", "hot", "cold")).outcome.model.network
    assert network.layers[0, :, :5].any(axis=0).tolist() == [True, False, True, True, False]
    with pytest.raises(InputError, match="--schedule flow: choose from level, valve, surge"):
        level_model(columns, schedule=("flow",))
