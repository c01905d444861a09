"""A gap or a wrong reading, in any signal and at any moment, has no lasting effect on a valve."""

import math
from itertools import cycle

import pytest
from pytest import approx

from firmware_io.quality import ALTERED, READ, WRITTEN
from tests.blocks.loops import block, config, pid, rig, successor, trace
from tests.core.rig import Rig

TANK = {"setpoint": 30, "gain": 4.0, "integral_time": "120s"}
STEADY = {"a": 30.0, "b": 50.0, "c": 4.0}
INNER = pid(pv="b", setpoint="outer", gain=0.5, integral_time="30s")
# The blocks, the valve's source, and the inputs that matter.
STRUCTURES = {
    "plain": (pid(**TANK), "loop", "a"),
    "derivative": (pid(**TANK, derivative_time="2s"), "loop", "a"),
    "weighted remote setpoint": (pid(**TANK | {"setpoint": "x"}, setpoint_weight=0.5), "loop", "ab"),
    "feedforward": (pid(**TANK, feedforward="0.5 * b"), "loop", "ab"),
    "scheduled gain": (pid(**TANK | {"gain": "schedule"}), "loop", "a"),
    "sum": (pid(**TANK) + block("sum", "formula", formula="loop + 0.5 * b"), "sum", "ab"),
    "ratio": (pid(**TANK) + block("ratio", "formula", formula="loop * (b + 50) / 100"), "ratio", "ab"),
    "cascade": (pid("outer", **TANK) + INNER, "loop", "ab"),
    "setpoint ramp": (pid(**TANK | {"setpoint": "ramped"}), "loop", "a"),
    "delay": (block("late", "delay", input="a", time="3s") + pid(**TANK, pv="late"), "loop", "a"),
    "switch": (
        pid(**TANK) + block("s", "selector", select="condition", inputs=["loop", 0], when=["b < 99"]),
        "s",
        "ab",
    ),
    "spare loop": (
        pid(**TANK)
        + pid("spare", pv="b")
        + block("s", "selector", select="first_good", inputs=["loop", "spare"]),
        "s",
        "a",
    ),
    "track_when": (pid(**TANK, track_when="b > 99", track=0), "loop", "ab"),
}
COMMON = (
    block("x", "formula", formula="0.6 * b")
    + block("schedule", "curve", input="a", points=[[0, 2], [30, 4]])
    + block("target", "setting", value=30)
    + block("ramped", "ramp", input="target", rate=0.1)
)
CASES = [(name, signal) for name, (_, _, signals) in STRUCTURES.items() for signal in signals]


def tank(blocks, source="loop", max_rate=5.0, steps=120):
    one = rig(COMMON + blocks, cycle="100ms", valve=(source, f"max_rate = {max_rate}"))
    one.registers["valve"] = 40.0
    one.readings.update(STEADY)
    one.step(steps)
    return one


def after_a_gap(one, signal, wrong):
    one.step(**{signal: math.nan})
    one.step(**wrong)
    return one


def leaving_manual(one, signal, wrong):
    one.mode("valve", "manual")
    one.readings.update(wrong)
    one.mode("valve", "auto")
    return one


def just_before_leaving_manual(one, signal, wrong):
    one.mode("valve", "manual")
    one.step(3, **wrong)
    one.mode("valve", "auto")
    return one


def through_a_moment_in_manual(one, signal, wrong):
    one.step(**wrong)
    one.mode("valve", "manual")
    one.mode("valve", "auto")
    return one


def at_a_reconnect(one, signal, wrong):
    one.status["valve"] = 0
    one.step(2)
    one.status["valve"] = READ
    one.step(2, **wrong)
    return one


def at_a_restart(one, signal, wrong):
    one = successor(one, down_s=1)
    one.status["valve"] = READ
    one.step(2, **wrong)
    return one


@pytest.mark.parametrize("more_cycles", [0, 5])
@pytest.mark.parametrize(
    "moment",
    [
        after_a_gap,
        leaving_manual,
        just_before_leaving_manual,
        through_a_moment_in_manual,
        at_a_reconnect,
        at_a_restart,
    ],
)
@pytest.mark.parametrize(("structure", "signal"), [case for case in CASES if case[0] != "delay"])
def test_a_wrong_reading_at_a_start_is_forgotten_within_seconds(structure, signal, moment, more_cycles):
    one = moment(tank(*STRUCTURES[structure][:2]), signal, {signal: 0.0})
    one.step(more_cycles)
    one.step(80, **STEADY)
    assert (one.mode_of("valve"), one.registers["valve"]) == ("auto", approx(40, abs=1.5))


@pytest.mark.parametrize("wrong_sample", [0, 1])
@pytest.mark.parametrize(("structure", "signal"), CASES)
def test_the_very_first_readings_may_be_wrong_too(structure, signal, wrong_sample):
    one = tank(*STRUCTURES[structure][:2], steps=wrong_sample)
    one.step(**{signal: 0.0})
    one.step(100, **STEADY)
    assert one.registers["valve"] == approx(40, abs=1.5)


@pytest.mark.parametrize("moment", [after_a_gap, at_a_restart])
@pytest.mark.parametrize(
    "shaper",
    [block("y", "lag", input="a", time="20s"), block("y", "slope", input="a", per="1s", smoothing="20s")],
)
def test_a_lag_or_slope_does_not_start_from_a_wrong_reading(shaper, moment):
    one = tank(shaper + pid(**TANK))
    before = one["y"]
    one = moment(one, "a", {"a": 0.0})
    one.step(2, **STEADY)
    assert one["y"] == approx(before, abs=0.2)


@pytest.mark.parametrize("max_rate", [5.0, 1e6])
@pytest.mark.parametrize("structure", ["track_when", "switch"])
def test_a_glitch_in_a_condition_does_not_shut_the_valve_for_good(structure, max_rate):
    one = tank(*STRUCTURES[structure][:2], max_rate=max_rate)
    one.step(b=100)
    one.step(50, b=50)
    assert one.registers["valve"] == approx(40, abs=1)


def in_auto_since(one, manual_readings, first_readings):
    one.mode("valve", "manual")
    one.step(120, **manual_readings)
    one.step(5, **first_readings)
    one.mode("valve", "auto")
    return one


@pytest.mark.parametrize(
    ("true", "wrong", "way_back"), [(30, 0, [10, 20]), (14, 0, []), (20, 30, []), (30, 0, [0] * 300)]
)
@pytest.mark.parametrize("lag", ["1ms", "500ms"])
def test_a_start_from_a_glitch_ends_like_one_from_the_true_reading(true, wrong, way_back, lag):
    if len(way_back) > 100 and lag != "1ms":
        way_back = way_back[:50]  # Only an abrupt return shows that an old reading was wrong.
    blocks = block("y", "lag", input="a", time=lag) + pid(**TANK | {"integral_time": "20min"}, pv="y")
    twin, one = (in_auto_since(tank(blocks), {"a": true}, {"a": first}) for first in (true, wrong))
    for reading in way_back:
        one.step(a=reading)
    twin.step(200 + len(way_back))
    one.step(200, a=true)
    assert one.registers["valve"] == approx(twin.registers["valve"], abs=1.5)


@pytest.mark.parametrize("wrong", [0, 27])
@pytest.mark.parametrize(("structure", "signal"), [("plain", "a"), ("feedforward", "b"), ("sum", "b")])
def test_a_true_drift_towards_the_glitch_of_a_start_acts_whole(structure, signal, wrong):
    twin, one = (
        in_auto_since(tank(*STRUCTURES[structure][:2]), {}, first) for first in ({}, {signal: wrong})
    )
    for each in (twin, one):
        each.step(10, **STEADY)
        for step in range(60):
            each.step(**{signal: STEADY[signal] * (1 - step / 600)})
    assert abs(twin.registers["valve"] - 40) > 2
    assert one.registers["valve"] == approx(twin.registers["valve"], abs=0.3)


@pytest.mark.parametrize(("true", "wrong"), [(20, 30), (40, 0), (25, 0)])
def test_a_glitch_after_a_sound_start_is_forgotten_too(true, wrong):
    twin, one = (in_auto_since(tank(pid(**TANK)), {"a": true}, {}) for _ in range(2))
    for each, reading in ((twin, true), (one, wrong)):
        each.step(50)
        each.step(a=reading)
        each.step(150, a=true)
    assert one.registers["valve"] == approx(twin.registers["valve"], abs=0.5)


@pytest.mark.parametrize("lag", ["1s", "2s", "5s"])
@pytest.mark.parametrize("samples", [1, 8])
@pytest.mark.parametrize(("true", "wrong"), [(32, 0), (28, 50)])
def test_a_spike_behind_a_lag_is_forgotten_after_a_start_from_a_true_step(true, wrong, samples, lag):
    blocks = block("y", "lag", input="a", time=lag) + pid(**TANK | {"integral_time": "20min"}, pv="y")
    twin, one = tank(blocks), tank(blocks)
    for each, reading in ((twin, true), (one, wrong)):
        each.mode("valve", "manual")
        each.step(20, a=true)
        each.mode("valve", "auto")
        each.step(3)
        each.step(samples, a=reading)
        each.step(300, a=true)
    assert one.registers["valve"] == approx(twin.registers["valve"], abs=0.6)


@pytest.mark.parametrize("structure", ["feedforward", "sum"])
def test_a_true_step_in_feedforward_acts_whole_soon_after_a_start(structure):
    one = in_auto_since(tank(*STRUCTURES[structure][:2]), {"b": 80}, {})
    one.step(50)
    one.step(50, b=50)
    assert one.registers["valve"] == approx(25, abs=0.3)


@pytest.mark.parametrize("steps_ago", range(45, 65, 5))
def test_a_true_step_some_seconds_earlier_hides_no_glitch_at_a_start(steps_ago):
    one, noise = tank(*STRUCTURES["feedforward"][:2], max_rate=1e6, steps=0), cycle([0.1, -0.2, 0.3, -0.1])
    for reading in [50] * 120 + [56] * steps_ago:
        one.step(b=reading + next(noise))
    one.mode("valve", "manual")
    one.step(10, b=85)
    one.mode("valve", "auto")
    one.step(5, b=56)
    assert one.registers["valve"] == approx(43, abs=0.5)


def test_a_cascade_does_not_take_a_true_upset_for_a_glitch():
    one = in_auto_since(tank(*STRUCTURES["cascade"][:2]), {"b": 80}, {})
    one.step(50)
    one.step(50, b=50)
    assert one["outer"] == approx(80, abs=1)


@pytest.mark.parametrize("noise", [[0.1, -0.2, 0.3, -0.1, 0.0], [0.0, 0.0, 0.0, 0.1, 0.0]])
@pytest.mark.parametrize("steps_later", range(20, 25))
def test_noise_after_an_inner_glitch_does_not_swallow_the_outer_loops_move(noise, steps_later):
    one, readings = tank(*STRUCTURES["cascade"][:2], steps=0), cycle(50 + share for share in noise)
    for _ in range(120):
        one.step(b=next(readings))
    just_before_leaving_manual(one, "b", {"b": 95})
    for _ in range(steps_later):
        one.step(b=next(readings))
    before = one["outer"]
    one.readings["b"] = next(readings)
    one.set("outer.setpoint", 28)
    assert one["outer"] == approx(before - 8, abs=0.5)


@pytest.mark.parametrize("samples", [1, 3])
def test_an_outer_glitch_is_not_kept_when_the_inner_loop_corrects_its_start(samples):
    one = tank(*STRUCTURES["cascade"][:2])
    one.mode("valve", "manual")
    one.step(5)
    one.readings["b"] = 53
    one.step()
    one.mode("valve", "auto")
    one.step(3)
    for sample in range(samples):
        one.step(a=20, b=50 if sample == samples - 1 else 53)
    one.step(5, a=30)
    assert one["outer"] == approx(50, abs=4)


def test_a_new_setpoint_or_gain_after_a_start_is_no_glitch():
    one = in_auto_since(
        tank(pid(**TANK | {"gain": "c", "integral_time": None}), max_rate=1e6), {"a": 20, "c": 4}, {}
    )
    one.step(5, c=1.5)
    assert one.registers["valve"] == approx(40)
    one.set("loop.setpoint", 20)
    assert one.registers["valve"] == approx(25)


@pytest.mark.parametrize(("structure", "signal"), [("sum", "loop"), ("cascade", "outer")])
def test_one_wild_reading_beside_a_loop_leaves_nothing_in_its_integral(structure, signal):
    one = tank(*STRUCTURES[structure][:2])
    before = one[signal]
    one.step(b=65535)
    one.step(20, b=50)
    assert one[signal] == approx(before, abs=0.1)


@pytest.mark.parametrize(
    ("level", "held", "last_write"), [(28, 40, 45), (40, 40, 0), (30, 20, 25), (30, 90, 40)]
)
def test_a_loop_runs_away_from_a_register_that_keeps_nothing_only_towards_safe(level, held, last_write):
    one = tank(pid(**TANK))
    for _ in range(1200):
        one.registers["valve"], one.status["valve"] = held, WRITTEN | ALTERED
        one.step(a=level)
    assert one.writes["valve"][-1] == approx(last_write, abs=0.5)


def test_a_true_error_at_a_start_is_worked_off_without_a_kick():
    one = in_auto_since(tank(pid(**TANK)), {"a": 20}, {})
    moves = [trace(one, "loop", 1, a=20 + step / 10)[0] for step in range(101)]
    assert (max(moves), moves[-1]) == approx((40, 1.7), abs=0.5)


def falling_level(one, flickering, bad_samples):
    for step in range(600):
        readings = STEADY | {"a": max(22, 30 - step / 50)}
        one.step(**readings | ({flickering: math.nan} if step % 4 < bad_samples else {}))
    return one.registers["valve"]


@pytest.mark.parametrize(("structure", "signal"), CASES)
def test_a_loop_controls_on_the_good_readings_of_a_flickering_signal(structure, signal):
    sound, flickering = (falling_level(tank(*STRUCTURES[structure][:2]), signal, bad) for bad in (0, 2))
    assert sound > 55
    assert flickering - 40 == approx(sound - 40, rel=0.2)


def test_a_lag_does_not_take_one_wrong_reading_to_have_stood_for_a_whole_stall():
    one = tank(block("y", "lag", input="a", time="2s") + pid(**TANK))
    one.frame.time_s += 4
    one.step(a=0.0)
    assert one["y"] == approx(30, abs=3)


def test_a_lag_keeps_its_time_constant_on_a_flickering_input():
    one = tank(block("y", "lag", input="a", time="10s") + pid(**TANK))
    for _ in range(50):
        one.step(a=math.nan)
        one.step(a=40.0)
    assert one["y"] == approx(40 - 10 / math.e, abs=0.1)


def test_a_link_that_keeps_dropping_does_not_switch_the_loop_off():
    one = tank(pid(**TANK))
    for step in range(300):
        one.status["valve"] = {0: 0, 1: READ}.get(step % 4, one.status["valve"])
        one.step(a=max(26, 30 - step / 50))
    assert one.registers["valve"] == approx(58, abs=1)


def slowly_polled_ramp(blocks, signal):
    """Readings 4 s apart, of a level that rises by 0.5 a second."""
    one, seen = rig(blocks, cycle="100ms"), []
    for step in range(400):
        one.repeated = {"a"} if step % 40 else set()
        one.step(a=0.05 * (step - step % 40))
        seen.append(one[signal])
    return one, seen[200:]


@pytest.mark.parametrize("pv", ["a", "y"])
def test_the_derivative_goes_by_the_times_of_the_samples(pv):
    loop = pid(pv=pv, setpoint=0, integral_time=None, derivative_time="4s", action="direct")
    _, outputs = slowly_polled_ramp(block("y", "formula", formula="a") + loop, "loop")
    terms = [output - 2 * 0.05 * (step - step % 40) for step, output in enumerate(outputs, 200)]
    assert (min(terms), max(terms)) == approx((4, 4), abs=0.01)


def test_a_poll_that_comes_early_does_not_enlarge_the_derivative():
    loop = pid(setpoint=0, integral_time=None, derivative_time="1s", action="direct")
    one = Rig(config(loop, cycle="100ms", inputs="a").replace("quality_alarm = false", 'poll = "2s"'))
    one.step(5, a=0.0)
    one.step(a=1.0)
    assert one["loop"] == approx(2 + 2 / 2, abs=0.1)


def test_a_slope_goes_by_the_times_of_the_samples():
    _, slopes = slowly_polled_ramp(block("y", "slope", input="a", per="1s", smoothing="1s"), "y")
    assert (min(slopes), max(slopes)) == approx((0.5, 0.5), abs=0.01)


def test_a_flickering_sensor_still_ends_a_phase():
    phases = [{"name": "fill", "until": "a > 40", "confirm": "5s"}]
    one = rig(block("s", "sequence", phases=phases, auto_start=True))
    one.step(2, a=30)
    for _ in range(6):
        one.step(a=45)
        one.step(a=math.nan)
    assert one["s.fill"] == 0
    assert "s.stopped" not in one.alarms()


def test_a_gap_does_not_confirm_the_end_of_a_phase():
    phases = [{"name": "fill", "until": "a > 40", "confirm": "5s", "timeout": "1h"}]
    one = rig(block("s", "sequence", phases=phases, auto_start=True))
    for reading, count in ((30, 2), (45, 1), (math.nan, 6), (45, 1)):
        one.step(count, a=reading)
    assert one["s.fill"] == 1


def test_a_sensor_that_is_seldom_good_holds_a_batch():
    one = rig(
        block("s", "sequence", phases=[{"name": "fill"}], auto_start=True, hold_when="a > 40"), cycle="100ms"
    )
    for _ in range(3):
        one.step(a=30)
        one.step(15, a=math.nan)
    assert one.alarms()["s.stopped"] == "active"


@pytest.mark.parametrize(
    ("old", "new"), [("plain", "feedforward"), ("derivative", "cascade"), ("sum", "plain")]
)
@pytest.mark.parametrize("backwards", [False, True])
def test_a_reload_may_add_or_remove_what_a_loop_checks(old, new, backwards):
    first, second = (tank(*STRUCTURES[name][:2]) for name in ((new, old) if backwards else (old, new)))
    one = successor(first, second.config.source.text)
    one.step(50)
    assert (one.alarms(), one.registers["valve"]) == ({}, approx(40, abs=0.1))


def test_a_loop_that_a_person_has_parked_resumes_from_track_even_behind_a_slow_valve():
    one = tank(block("park", "setting", value=0) + pid(**TANK, track_when="park", track=75))
    one.set("park", 1)
    one.step()
    one.set("park", 0)
    assert one["loop"] == 75


def test_readings_from_before_a_loop_was_parked_do_not_make_its_start_a_glitch():
    one = tank(block("park", "setting", value=0) + pid(**TANK, track_when="park", track=60), max_rate=1e6)
    one.set("park", 1)
    one.step(600, a=20)
    one.set("park", 0)
    for step in range(1, 51):
        one.step(a=20 + step / 5)
    assert one["loop"] == approx(20.8, abs=0.2)


def test_a_change_that_the_valve_itself_has_caused_is_no_glitch():
    one = tank(pid(**TANK), max_rate=1e6)
    one.mode("valve", "manual")
    one.set("valve", 80)
    one.step(20, a=40)
    one.mode("valve", "auto")
    for step in range(1, 51):
        one.step(a=40 - step / 10)
    assert one["loop"] == approx(98.7, abs=0.2)
