"""Faults that would otherwise be silent raise an alarm with no config."""

import math
import random

import pytest

from tests.blocks.loops import block, config, pid, successor
from tests.core.rig import Rig

LOOP = pid(setpoint=30, gain=4.0, integral_time="60s")


def tank(blocks=LOOP, source="loop"):
    text = config(blocks, cycle="100ms", inputs="ab", valve=source)
    one = Rig(text.replace("quality_alarm = false", "valid = [0, 50]"))
    one.registers["valve"] = 40.0
    one.step(5, a=30.0, b=1.0)
    return one


def standing(one):
    return {name for name, state in one.alarms().items() if state == "active"}


def feed(one, readings):
    for reading in readings:
        one.step(a=reading)


def noise(count, deviation=0.03, seed=1):
    draw = random.Random(seed)
    return [round(draw.gauss(30, deviation), 2) for _ in range(count)]


@pytest.mark.parametrize(("bad", "mode"), [(1, "auto"), (2, "auto"), (15, "safe")])
def test_a_flickering_input_alarms_once_and_trips_if_it_is_seldom_good(bad, mode):
    one = tank()
    feed(one, (([math.nan] * bad + [30.0]) * 50)[:100])
    assert one.mode_of("valve") == mode
    assert [event.state for event in one.events if event.name == "a.quality"] == ["active"]
    one.step(160, a=30.0)
    assert "a.quality" not in standing(one)


def test_an_input_that_is_bad_a_fifth_of_the_time_alarms():
    one = tank()
    feed(one, ([math.nan] * 15 + [30.0] * 55) * 8)
    assert [event.state for event in one.events if event.name == "a.quality"] == ["active"]


def test_the_fourth_dropout_alarms_as_it_begins_and_not_only_when_the_loop_can_act_again():
    one = tank()
    feed(one, ([math.nan] * 18 + [30.0] * 60) * 3)
    assert not one.alarms()
    feed(one, [math.nan] * 2)
    assert "a.quality" in standing(one)


def test_a_transmitter_that_updates_slower_than_it_is_polled_can_freeze():
    one = tank()
    feed(one, [value for value in noise(40, 0.3) for _ in range(20)])
    one.step(400, a=30.0)
    assert "a.frozen" in standing(one)


def test_a_noisy_input_can_freeze_during_a_trend_and_freeze_again():
    one = tank()
    feed(one, noise(100) + [value - step / 10 for step, value in enumerate(noise(100))])
    for frozen_at in (20.0, 25.0):
        one.step(200, a=frozen_at)
        assert "a.frozen" in standing(one)


@pytest.mark.parametrize(
    "upset",
    [
        pytest.param([value * (step % 2) for step, value in enumerate(noise(130))], id="spikes"),
        pytest.param(
            [value + 5 * math.sin(step / 25) for step, value in enumerate(noise(157))], id="a swing"
        ),
    ],
)
def test_an_input_can_freeze_soon_after_an_upset(upset):
    one = tank()
    feed(one, noise(200) + upset + noise(30, seed=2))
    one.step(200, a=30.0)
    assert "a.frozen" in standing(one)


@pytest.mark.parametrize("spikes", [1, 5])
def test_a_spike_does_not_teach_that_a_frozen_input_is_a_slow_one(spikes):
    one = tank()
    feed(one, [value for value in noise(40) for _ in range(10)])
    feed(one, ([30.0] * 120 + [44.0] * 10) * spikes)
    one.step(250, a=30.0)
    assert "a.frozen" in standing(one)


def test_a_setpoint_that_once_looked_noisy_stops_alarming_when_it_goes_from_rest_to_rest():
    one = tank()
    feed(one, [value for value in noise(40, 0.5) for _ in range(5)])
    alarms = [one.step(600, a=value) and "a.frozen" in standing(one) for value in (30, 31, 29, 32, 30.5, 28)]
    assert alarms == [True, True, False, False, False, False]


def test_a_frozen_input_that_reads_wrong_for_a_while_alarms_again():
    one = tank()
    feed(one, noise(200))
    alarms = [one.step(200, a=value) and "a.frozen" in standing(one) for value in (30, 44, 30)]
    assert alarms == [True, True, True]


def test_a_rare_dropout_is_no_alarm():
    one = tank()
    feed(one, ([math.nan] + [30.0] * 100) * 10)
    assert not one.alarms()


@pytest.mark.parametrize("test", ['high = 40\ndelay = "2s"', 'rate = 0.5\nrate_window = "2s"'])
def test_an_alarm_of_your_own_sees_through_a_flicker(test):
    one = tank(f'{LOOP}[alarms.own]\nsignal = "a"\n{test}\n')
    feed(one, [math.nan if step % 2 else 41 + step / 10 for step in range(80)])
    assert "own" in standing(one)


@pytest.mark.parametrize("frozen_at", [20.0, 30.0])
def test_a_noisy_input_that_goes_flat_alarms_until_it_moves(frozen_at):
    one = tank()
    feed(one, noise(100))
    one.step(40, a=frozen_at)
    one = successor(one)
    one.step(60)
    assert standing(one) == {"a.frozen"}
    feed(one, noise(6, 0.3))
    assert not standing(one)


@pytest.mark.parametrize(
    "readings",
    [
        pytest.param([30.0], id="never moved"),
        pytest.param([30 + 0.7**step * math.cos(step) for step in range(120)], id="settling"),
        pytest.param([round(30 + 3 * 0.94**step * math.cos(step), 2) for step in range(120)], id="in counts"),
        pytest.param([30.0, 31.0] * 100, id="a switch"),
        pytest.param([20 + step / 20 for step in range(200)], id="a ramp"),
        pytest.param([5 + (step % 150) ** 1.2 / 20 for step in range(400)], id="a total that is reset"),
        pytest.param([*noise(200), 0.03], id="near zero"),
        pytest.param([*noise(200), 50.0], id="at the end of its range"),
        pytest.param([value for value in noise(60, 1.0) for _ in range(100)], id="a setpoint"),
    ],
)
def test_an_input_that_may_well_be_flat_is_not_frozen(readings):
    one = tank()
    feed(one, readings)
    one.step(2000)
    assert "a.frozen" not in one.alarms()


@pytest.mark.parametrize("deviation", [0.002, 0.004, 0.007, 0.02])
def test_noise_near_the_resolution_on_a_slow_drift_is_not_frozen(deviation):
    one, draw = tank(), random.Random(2)
    feed(one, [round(draw.gauss(30 + 0.05 * math.sin(step / 1500), deviation), 2) for step in range(10000)])
    assert not one.alarms()


def test_a_loop_at_its_limit_with_a_lasting_error_alarms():
    one = tank()
    one.step(550, a=20.0)
    assert not one.alarms()
    one.step(70)
    assert (one.registers["valve"], standing(one)) == (100, {"loop.saturated"})
    one.step(50, a=31.0)
    assert not standing(one)


def test_noise_that_meets_the_rate_limit_now_and_then_is_no_saturation():
    one = Rig(config(LOOP, cycle="100ms", inputs="a", valve=("loop", "max_rate = 5.0")))
    one.registers["valve"] = 40.0
    feed(one, ([30.0] * 8 + [31.0, 29.0]) * 100)
    assert not one.alarms()


def test_a_loop_at_its_limit_that_is_getting_there_does_not_alarm():
    one = tank()
    feed(one, [5 + step / 300 for step in range(3000)])
    assert (one.registers["valve"], one.alarms()) == (pytest.approx(100, abs=0.1), {})


def test_an_override_that_waits_does_not_alarm_and_the_loop_in_control_does():
    guard = pid("guard", pv="b", setpoint=45, gain=4.0)
    one = tank(LOOP + guard + block("low", "selector", select="min", inputs=["loop", "guard"]), "low")
    one.step(2000)
    one.step(2000, a=20.0)
    assert set(one.alarms()) == {"loop.saturated"}


@pytest.mark.parametrize(
    "keys", [{"saturation_alarm": False}, {"track_when": "b > 0", "track": 0, "output_limits": [0, 100]}]
)
def test_a_loop_that_is_meant_to_rest_at_a_limit_does_not_alarm(keys):
    one = tank(pid(setpoint=30, **keys))
    one.step(2000, a=45.0)
    assert (one.registers["valve"], one.alarms()) == (0, {})
