"""The elm_mpc block in closed loop: control, tracking, hand-over and memory."""

import math
from pathlib import Path

import numpy as np
import pytest

from edgectl.blocks.elm_mpc import planner
from edgectl.blocks.elm_mpc.block import STATES
from edgectl.core.stored import decode, encode
from edgectl.learn.methods.dynamics.fitting import channel_of_features
from tests.blocks.elm_mpc.mixer import CONVENTIONAL, LAGS, PERIOD, PREDICTIVE, Mixer

WINDOW = (LAGS + 2) * PERIOD  # Cycles that fill the model's lags.
VALVE, TEMPERATURE = "blocks.mpc.valves.hot.", "blocks.mpc.controlled.temperature."


def state(plant):
    return STATES[int(plant.rig["mpc"])]


def learned(plant):
    return plant.rig.controller.blocks["mpc"].coefficients.copy()


def alarm(plant, name="mpc.fallback"):
    return plant.rig.controller.alarms.alarms[name].reason


def error(run, name="temperature"):
    return np.abs(run[name] - 50).mean()


def travel(run):
    return np.abs(np.diff([run["hot"], run["cold"]])).sum()


def test_it_holds_both_variables_closer_than_pid_with_less_travel(mixer):
    conventional = Mixer(CONVENTIONAL, seed=1)
    conventional.run(200)
    pid, mpc = conventional.run(3000), mixer().run(3000)
    assert error(mpc) < 0.5 * error(pid)
    assert error(mpc, "level") < 0.5 * error(pid, "level")
    assert travel(mpc) < travel(pid)


def test_it_reaches_a_new_setpoint_within_its_largest_move_and_limits(mixer):
    plant = mixer({VALVE + "max_move": 2.0, VALVE + "limits": [30, 47]})
    plant.draw_step = 0.0
    assert plant.rig.set("mpc.temperature.setpoint", 56) is None
    run = plant.run(600)
    assert run["temperature"][-50:].mean() == pytest.approx(56, abs=0.15)
    assert np.abs(np.diff(run["hot"])).max() == pytest.approx(2.0)
    assert run["hot"].max() == pytest.approx(47)


def test_a_soft_limit_wins_over_the_setpoint(mixer):
    plant = mixer({TEMPERATURE + "high": 52.0, TEMPERATURE + "limit_tolerance": 0.05})
    plant.rig.set("mpc.temperature.setpoint", 58)
    assert plant.run(600)["temperature"][-200:].mean() == pytest.approx(52, abs=0.2)


def test_no_move_is_smaller_than_the_deadband(mixer):
    moves = np.abs(np.diff(mixer({VALVE + "deadband": 1.0}).run(1500)["hot"]))
    assert moves[moves > 0].min() >= 1.0


def test_the_fallbacks_run_until_its_window_is_full(mixer):
    run = mixer(cycles=0).run(100, ("mpc", "mpc.hot", "hot_loop"))
    warming = run["mpc"] == STATES.index("warming up")
    assert warming.sum() == LAGS * PERIOD
    assert np.array_equal(run["mpc.hot"][warming], run["hot_loop"][warming])
    assert STATES[int(run["mpc"][-1])] == "in control"


def test_in_shadow_it_advises_from_the_valves_position_and_learns_nothing(mixer):
    plant = mixer({"outputs.hot.start": "shadow", "outputs.cold.start": "shadow", VALVE + "max_move": 3.0})
    plant.draw_step = 0.0
    plant.rig.set("mpc.temperature.setpoint", 60)
    run = plant.run(300, ("hot.proposed",))
    assert state(plant) == "advising"
    assert run["hot.proposed"][PERIOD:] == pytest.approx(43.0)
    assert not plant.rig.writes["hot"] and not learned(plant).any()


def test_it_tracks_a_valve_in_manual_and_resumes_from_there(mixer):
    plant = mixer({VALVE + "max_move": 1.0})
    plant.rig.mode("hot", "manual")
    plant.rig.set("hot", 36)
    plant.run(PERIOD)
    before = learned(plant)
    plant.run(300)
    assert np.array_equal(learned(plant), before)
    plant.rig.mode("hot", "auto")
    assert np.abs(np.diff([36, *plant.run(1)["hot"]])).max() <= 2.0
    assert error({"temperature": plant.run(600)["temperature"][-100:]}) < 0.3


@pytest.mark.parametrize("reading", [None, math.nan])
def test_without_a_disturbance_it_goes_on_with_an_alarm_and_learns_nothing(mixer, reading):
    plant = mixer()
    plant.draw_step, plant.spoiled = 0.0, {"draw": reading}
    plant.run(PERIOD)
    before = learned(plant)
    run = plant.run(200, ("mpc", "temperature"))
    assert (run["mpc"] == STATES.index("in control")).all() and error(run) < 0.2
    assert alarm(plant) == "draw is stale or bad, so control goes on without it"
    assert np.array_equal(learned(plant), before)
    plant.spoiled = {}
    plant.run(2 * WINDOW + PERIOD)
    assert state(plant) == "in control" and alarm(plant) is None


def test_a_fallback_that_cannot_track_is_reached_by_a_glide(mixer):
    fixed = {"blocks.fixed": {"kind": "setting", "value": 30.0, "limits": [0, 100]}}
    plant = mixer(fixed | {VALVE + "fallback": "fixed", "blocks.mpc.hand_over": "40s"}, cycles=600)
    start = plant.rig["hot"]
    plant.rig.readings["running"] = 0.0
    hot = plant.run(30)["hot"]
    assert start > 35 and hot[-1] == 30
    assert np.abs(np.diff([start, *hot])).max() <= (start - 30) / 20 + 1e-9
    assert state(plant) == "off" and alarm(plant) is None


def test_predictions_that_fail_hand_over_and_the_third_time_wait_for_resume(mixer):
    plant = mixer({TEMPERATURE + "prediction_limit": 0.5})
    for _ in range(3):
        assert state(plant) == "in control"
        for period in range(8):
            plant.spoiled = {"temperature": 50 + 3 * (-1) ** period}
            plant.run(PERIOD)
        assert state(plant) == "failed" and "predictions of temperature" in alarm(plant)
        plant.spoiled = {}
        plant.run(5 * WINDOW)
    assert state(plant) == "failed" and "resume" in alarm(plant)
    plant.rig.set("mpc", "resume")
    plant.run(2 * PERIOD)
    assert state(plant) == "in control"


def test_one_wild_reading_does_not_hand_over(mixer):
    plant = mixer()
    plant.spoiled = {"temperature": 56.0}
    plant.run(1)
    plant.spoiled = {}
    assert (plant.run(200, ("mpc",))["mpc"] == STATES.index("in control")).all()


def test_a_planner_that_fails_hands_over_without_a_bump(mixer, monkeypatch):
    plant = mixer()
    monkeypatch.setattr(planner, "plan", lambda *arguments: False)
    hot = plant.run(2 * PERIOD)["hot"]
    assert state(plant) == "failed" and "no solution" in alarm(plant)
    assert np.abs(np.diff(hot)).max() < 0.5


def test_a_formula_with_no_value_hands_over(mixer):
    plant = mixer({TEMPERATURE + "high": "60 / running", "blocks.mpc.enable": "level > 0"})
    plant.rig.readings["running"] = None
    plant.run(15)
    assert state(plant) == "in control"
    plant.run(15)
    assert "controlled.temperature.high has no usable value" in alarm(plant)


def test_a_valve_with_its_own_enable_goes_to_its_fallback_alone(mixer):
    plant = mixer({VALVE + "enable": "running > 1"})
    run = plant.run(50, ("mpc.hot", "hot_loop", "mpc.cold", "cold_loop"))
    assert np.array_equal(run["mpc.hot"], run["hot_loop"])
    assert state(plant) == "in control"


def test_it_does_not_learn_from_a_valve_that_does_not_follow(mixer):
    plant = mixer({VALVE + "follow_tolerance": 1.0})
    plant.stuck = True
    plant.rig.set("mpc.temperature.setpoint", 58)
    plant.run(2 * PERIOD)
    before = learned(plant)
    assert not plant.run(200, ("mpc.learning",))["mpc.learning"].any()
    assert np.array_equal(learned(plant), before)


def test_it_does_not_learn_from_substituted_samples_or_while_they_are_in_its_window(mixer):
    plant = mixer()
    plant.rig.substituted = ["level"]
    plant.run(PERIOD)
    before = learned(plant)
    plant.run(100)
    assert state(plant) == "in control" and plant.rig.quality("mpc.hot") == "substituted"
    plant.rig.substituted = []
    plant.run((LAGS - 1) * PERIOD)
    assert np.array_equal(learned(plant), before)
    plant.run(4 * PERIOD)
    assert not np.array_equal(learned(plant), before)


def stepped(plant, steps):
    """The mean error while the temperature's setpoint steps up and down."""
    errors = []
    for step in range(steps):
        setpoint = 50 + 2 * (-1) ** step
        plant.rig.set("mpc.temperature.setpoint", setpoint)
        errors.append(np.abs(plant.run(200)["temperature"] - setpoint).mean())
    return np.mean(errors[-6:])


def test_learning_beats_a_frozen_model_after_the_valve_is_changed(mixer):
    errors = {}
    for learning in ("on", "frozen"):
        plant = mixer({"blocks.mpc.learning": learning, TEMPERATURE + "prediction_limit": 5.0})
        plant.hot_gain = 2.0
        errors[learning] = stepped(plant, 20)
        assert learned(plant).any() == (learning == "on")
    assert errors["on"] < 0.9 * errors["frozen"]


@pytest.mark.slow
def test_48_quiet_hours_leave_it_as_good_as_the_frozen_model(mixer):
    errors = {}
    for learning, hours in (("on", 48), ("frozen", 1)):
        plant = mixer({"blocks.mpc.learning": learning})
        plant.draw_step = 0.0
        plant.run(hours * 1800, ("level",))
        plant.draw_step, plant.random = 15.0, np.random.default_rng(7)
        block = plant.rig.controller.blocks["mpc"]
        spreads = [np.trace(each, axis1=1, axis2=2) for each in (block.covariance, block.model.basis.prior)]
        assert (spreads[0] <= spreads[1] * (1 + 1e-9)).all()
        errors[learning] = stepped(plant, 6)
    assert errors["on"] < 1.05 * errors["frozen"]


def test_what_it_learned_outlasts_a_pause_and_a_restart_but_not_a_reset(mixer):
    plant = mixer(cycles=600)
    plant.rig.readings["running"] = 0.0
    before = learned(plant)
    plant.run(100)
    again = mixer(cycles=0)
    again.rig.controller.restore(decode(encode(plant.rig.controller.snapshot())))
    again.rig.controller.restarted(None, 2.0)
    assert before.any() and np.array_equal(learned(again), before)
    again.rig.set("mpc", "reset")
    block = again.rig.controller.blocks["mpc"]
    assert not learned(again).any() and np.array_equal(block.forecaster.learner.weights, block.model.weights)


def test_freeze_and_learn_switch_learning(mixer):
    plant = mixer()
    plant.rig.set("mpc", "freeze")
    before = learned(plant)
    plant.run(100)
    assert np.array_equal(learned(plant), before)
    plant.rig.set("mpc", "learn")
    plant.rig.set("mpc.temperature.setpoint", 52)
    plant.run(WINDOW)
    plant.run(2 * PERIOD)
    assert not np.array_equal(learned(plant), before)


@pytest.mark.parametrize(("cycles", "lost"), [(23, 0), (402, 0), (401, 3), (400, 30)])
def test_a_restored_snapshot_goes_on_bit_for_bit(mixer, trained, cycles, lost):
    plant = mixer(cycles=cycles)
    plant.spoiled = {"draw": None}
    plant.run(lost)
    plant.spoiled = {}
    twin = plant.twin(PREDICTIVE, trained.content)
    names = ("hot", "cold", "mpc", "mpc.error", "mpc.learning", "mpc.level.predicted")
    np.testing.assert_equal(twin.run(300, names), plant.run(300, names))
    assert np.array_equal(learned(twin), learned(plant))


def test_a_gain_that_turns_round_is_replaced_by_the_linear_fits_with_an_alarm(mixer):
    plant = mixer({"blocks.mpc.learning": "frozen", TEMPERATURE + "prediction_limit": 1e3})
    block = plant.rig.controller.blocks["mpc"]
    hot_or_hidden = (block.model.names.index("hot"), -1)
    block.forecaster.learner.weights[
        0, np.isin(channel_of_features(block.model.network), hot_or_hidden)
    ] *= -1
    plant.run(12 * PERIOD)
    assert "wrong sign" in alarm(plant, "mpc.gains")
    assert np.array_equal(block.forecaster.responses[0, 0], block.design.reference[0, 0])


def test_a_model_in_the_first_format_still_controls():
    plant = Mixer(PREDICTIVE, Path(__file__).with_name("format_1.npz").read_bytes(), seed=1)
    plant.run(200)
    assert error(plant.run(1000)) < 0.15
    assert state(plant) == "in control" and learned(plant).any()


def test_in_shadow_the_fallbacks_proposal_shows_while_it_is_off(mixer):
    plant = mixer({"outputs.hot.start": "shadow", "blocks.mpc.enable": "running > 1"}, cycles=20)
    plant.rig.set("hot_loop.setpoint", 60)
    assert plant.run(5, ("hot.proposed",))["hot.proposed"][-1] > 50


def test_a_valve_does_not_spring_back_when_an_override_lets_go(mixer):
    cap = {"kind": "setting", "value": 100.0, "limits": [0, 100]}
    lower = {"kind": "selector", "select": "min", "inputs": ["mpc.hot", "cap"]}
    plant = mixer({"blocks.cap": cap, "blocks.lower": lower, "outputs.hot.source": "lower"}, cycles=201)
    plant.rig.set("cap", 20)
    plant.run(1)
    plant.rig.set("cap", 100)
    assert plant.run(2)["hot"] == pytest.approx(20)
    assert plant.run(100)["hot"][-1] > 30
