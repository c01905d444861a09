"""The minimal block on library plants: nothing is given but a plant test, signs and tolerances."""

import numpy as np
import pytest

from benchmarks._newcomer import Trial, bench_for, mpc_overrides, train
from edgectl.blocks.elm_mpc import loads, low_order, planner
from edgectl.blocks.elm_mpc.reading import dynamics_model
from edgectl.core.stored import decode, encode
from edgectl.learn.methods.dynamics.identification import _best
from edgectl.learn.methods.dynamics.scoring import Scores
from edgectl.models.store import read_model
from hil.plants.library import library_plant


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    folders = {}

    def trained(name):
        if name not in folders:
            folders[name] = tmp_path_factory.mktemp(name)
            train(library_plant(name), 1, folders[name])
        return folders[name]

    return trained


@pytest.fixture
def trial_of(folder_of):
    def make(name, **settings):
        plant = library_plant(name)
        changes = {f"blocks.mpc.{key}": value for key, value in settings.items()}
        return Trial(bench_for(plant, 1, mpc_overrides(plant.case) | changes, folder_of(name)))

    return make


def block(trial):
    return trial.bench.controller.blocks["mpc"]


def alarms(trial):
    events = [event for _, event in trial.bench.events if event.kind == "alarm" and event.state == "active"]
    return [event.name for event in events if event.name.startswith("mpc.")]


def test_the_fit_finds_each_pairs_gain_dead_time_and_lag(folder_of):
    model = dynamics_model(read_model(folder_of("wood_berry") / "model.npz"))
    gains = model.pairs[:, :2, low_order.GAIN] * model.response_scale[:, :, 0].T
    assert gains == pytest.approx(np.array([[12.8, -18.9], [6.6, -19.4]]), rel=0.2)
    # The period is half a minute.
    assert model.pairs[:, :2, low_order.DEAD_TIME] / 2 == pytest.approx(np.array([[1, 3], [7, 3]]), abs=0.6)
    assert model.pairs[:, :2, low_order.LAG] / 2 == pytest.approx(
        np.array([[16.7, 21], [10.9, 14.4]]), rel=0.25
    )


def test_a_strong_inverse_response_is_not_taken_for_a_wrong_sign(folder_of):
    model = dynamics_model(read_model(folder_of("van_de_vusse") / "model.npz"))
    response = model.reference_responses(200)[0, 0]
    assert response.min() < 0 < response[-1]


@pytest.mark.slow
def test_a_weak_cross_gain_is_not_taken_for_a_wrong_sign(folder_of):
    model = dynamics_model(read_model(folder_of("random_2008") / "model.npz"))
    assert model.pairs[1, 2, low_order.GAIN] < 0


@pytest.mark.parametrize(
    ("horizon", "next_period", "kept"),
    [(0.6, 0.9, "linear"), (0.3, 1.1, "low-order"), (0.95, 0.9, "low-order")],
)
def test_a_regression_is_kept_if_both_its_forecasts_are_better(horizon, next_period, kept):
    def scores(far, near):
        return Scores(None, np.array([far]), np.array([near]), None, None)

    assert _best({"linear": scores(horizon, next_period), "low-order": scores(1.0, 1.0)}) == kept


def test_it_halves_the_error_of_pi_with_less_travel(trial_of):
    own, pi = (
        (each.step_setpoints(), each.step_loads())
        for each in (trial_of("wood_berry"), Trial(bench_for(library_plant("wood_berry"), 1)))
    )
    for mine, theirs in zip(own, pi, strict=True):
        assert mine.iae < 0.5 * theirs.iae and mine.travel < theirs.travel and mine.in_control == 1


@pytest.mark.parametrize("size", [1, 30])
def test_loads_teach_it_nothing_and_are_no_failure_even_beyond_the_valves_reach(trial_of, size):
    trial = trial_of("four_lags")
    for load in (size, 0, -size, 0, size, 0):
        trial.bench.plant.disturbance["valve_load"] = load * trial.loops[0].amplitude
        trial.hold()
    assert not block(trial).coefficients.any() and not alarms(trial)


@pytest.mark.parametrize("factor", [0.6, 1.6])
def test_changes_of_setpoint_teach_it_a_changed_gain(trial_of, factor):
    trial = trial_of("level")
    trial.bench.plant.disturbance["gain_factor"] = factor
    trial.step_setpoints()
    gain_change, candidate = block(trial).coefficients[0]
    assert candidate == 0 and 1 + gain_change == pytest.approx(factor, rel=0.1)


def test_the_flat_side_of_a_curve_does_not_make_it_bold_on_the_steep_side(trial_of):
    trial = trial_of("ph")
    first, second = trial.step_setpoints(), trial.step_setpoints()
    assert second.iae < 1.5 * first.iae and not alarms(trial)


def test_a_plant_test_that_hardly_moved_the_variable_does_not_leave_it_sluggish(tmp_path):
    plant = library_plant("ph")
    train(plant, 3, tmp_path)
    own, pi = Trial(bench_for(plant, 3, mpc_overrides(plant.case), tmp_path)), Trial(bench_for(plant, 3))
    assert own.step_loads().iae < 1.4 * pi.step_loads().iae


def test_a_regression_whose_horizon_is_mostly_dead_time_still_removes_a_load(trial_of):
    trial = trial_of("random_7310")
    trial.step_loads(1)
    assert not isinstance(block(trial).model, low_order.LowOrderModel)
    assert np.abs(trial.errors[-1][-10:]).max() < 1


def test_sensor_noise_is_not_fitted_as_a_curve(folder_of):
    model = dynamics_model(read_model(folder_of("random_7324") / "model.npz"))
    assert model.straightened(0, model.centre[0] + 1) - model.straightened(
        0, model.centre[0]
    ) == pytest.approx(1)


@pytest.mark.parametrize("size", [2.5, 4])
@pytest.mark.parametrize("period", [1.0, 1.1])
def test_a_load_that_cycles_steadily_is_no_growing_oscillation(trial_of, period, size):
    trial = trial_of("sticky_loop")
    (loop,), period_s = trial.loops, period * trial.case.baseline.response_s

    def cycle_the_load(bench):
        share = size * np.sin(2 * np.pi * bench.time_s / period_s)
        bench.plant.disturbance[f"{loop.valve}_load"] = share * loop.amplitude

    for _ in range(8):
        trial.hold(cycle_the_load)
    assert not trial.score(8).hand_overs


def test_it_backs_off_from_an_oscillation_and_stays_in_control(trial_of):
    trial = trial_of("four_lags", learning="frozen")
    trial.bench.plant.disturbance["gain_factor"] = 2.5
    trial.set_to(0, 0.5)
    for _ in range(5):
        trial.hold()
    assert set(alarms(trial)) == {"mpc.oscillation"} and trial.is_stable()


@pytest.mark.parametrize(("factor", "reason"), [(30, "oscillates"), (-1, "against the moves of valve")])
def test_it_hands_over_a_plant_that_it_cannot_hold_and_waits(trial_of, factor, reason):
    trial = trial_of("four_lags", learning="frozen")
    trial.bench.plant.disturbance["gain_factor"] = factor
    trial.set_to(0, 0.5)
    for _ in range(6):
        trial.hold()
    said = trial.bench.controller.alarms.alarms["mpc.fallback"].reason
    assert trial.bench.panel.state("mpc") == "failed" and reason in said and "resume" in said


def test_a_stated_move_cost_overrides_the_worked_out_one(trial_of):
    own, stated = (
        trial_of("four_lags", **each).step_setpoints() for each in ({}, {"valves.valve.move_cost": 5})
    )
    assert stated.travel < 0.6 * own.travel and stated.iae > own.iae


def test_an_effect_that_is_ruled_out_has_no_part_in_the_tuning(trial_of):
    mpc = block(trial_of("wood_berry", **{"controlled.top.gains.steam": "0"}))
    tuning = mpc.design.tuning
    assert mpc.objective.valves[:, planner.MOVE_COST] == pytest.approx(tuning.move_costs * tuning.effects)


def test_a_fallen_gain_neither_widens_a_sticky_valves_deadband_nor_makes_a_spared_valve_cheap(trial_of):
    mpc = block(trial_of("level", **{"valves.valve.min_move": 1.0, "valves.valve.rest": 0.0}))
    columns = [planner.MOVE_COST, planner.DEADBAND]
    before = mpc.objective.valves[0, columns]
    mpc.forecaster.responses /= 2
    mpc.objective.solve(mpc.valves, [0], 1.0)
    assert mpc.objective.valves[0, columns] == pytest.approx(before)


def test_new_limits_on_a_valve_keep_the_estimates_and_what_was_learned(trial_of):
    old = trial_of("wardle_wood")
    valve = block(old).valves[1]
    limits = [old.bench.panel[valve.name] + share * valve.span for share in (-0.1, 0.1)]
    new = trial_of("wardle_wood", **{f"valves.{valve.name}.limits": limits})
    old.bench.plant.disturbance["gain_factor"] = 1.6
    old.step_setpoints()
    new.bench.controller.restore(decode(encode(old.bench.controller.snapshot())))
    assert block(old).coefficients.any() and np.array_equal(block(new).coefficients, block(old).coefficients)
    assert np.array_equal(block(new).forecaster.estimates, block(old).forecaster.estimates)


def test_a_snapshot_from_the_middle_of_a_lesson_goes_on_bit_for_bit(trial_of):
    first, second = trial_of("level"), trial_of("level")
    for trial in (first, second):
        trial.bench.plant.disturbance["gain_factor"] = 1.6
        trial.set_to(0, 1)
        trial.bench.run(20)
    saved = second.bench.controller.snapshot()
    for array in (*block(second).forecaster.running.values(), *block(second).candidates.values()):
        array[:] = 0
    second.bench.controller.restore(decode(encode(saved)))
    assert first.step_setpoints() == second.step_setpoints() and block(second).coefficients.any()


@pytest.mark.parametrize(("periods", "decay"), [(1.0, 0.9), (8.0, 0.97), (3.0, 1.0)])
def test_the_kalman_gains_are_those_at_which_the_riccati_equation_settles(periods, decay):
    at = np.exp(-1j / periods)
    step, covariance = np.array([[1, 1], [0, decay]]), np.eye(2)
    for _ in range(2000):
        covariance = step @ covariance @ step.T + np.diag([0, abs((1 - at) * (1 - decay * at)) ** 2])
        gains = covariance[0] / (covariance[0, 0] + 1)
        covariance -= np.outer(gains, covariance[0])
    assert loads.kalman_gains(periods, decay) == pytest.approx(gains)
