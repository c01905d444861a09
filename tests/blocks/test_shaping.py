"""The blocks that compute one signal from others."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from edgectl.config.problems import ConfigError
from tests.blocks.loops import block, config, rig, successor, trace

POINTS = [[0, 5], [10, 25], [30, 15]]


def test_a_formula_outside_its_valid_range_or_undefined_is_bad():
    one = rig(block("x", "formula", formula="a / b", valid=[0, 10]))
    assert trace(one, "x", 1, a=6, b=2) == [3]
    for divisor in (0.1, 0):
        one.step(b=divisor)
        assert one.quality("x") == "bad"


@given(st.lists(st.floats(-20, 50), max_size=10))
def test_a_curve_agrees_with_numpy(inputs):
    one = rig(block("x", "curve", input="a", points=POINTS))
    results = [trace(one, "x", 1, a=value)[0] for value in inputs]
    assert results == approx(np.interp(inputs, *np.transpose(POINTS)).tolist())


@pytest.mark.parametrize(("cycle", "steps"), [("100ms", 100), ("5s", 2)])
def test_a_lag_is_exact_at_any_cycle(cycle, steps):
    one = rig(block("x", "lag", input="a", time="10s"), cycle=cycle)
    assert trace(one, "x", 1, a=20) == [20]
    assert trace(one, "x", steps, a=21)[-1] == approx(21 - math.exp(-1))


def test_a_lead_overshoots_and_settles():
    one = rig(block("x", "lag", input="a", time="100s", lead="300s"))
    one.step(a=0)
    response = trace(one, "x", 1000, a=1)
    assert (response[0], response[-1]) == approx((3, 1), rel=0.01)


def test_a_lag_forgets_its_past_when_it_is_rewired():
    old = rig(block("x", "lag", input="a", time="1h"))
    old.step(a=1, b=900)
    assert trace(successor(old, config(block("x", "lag", input="b", time="1h"))), "x", 1) == [900]


def test_a_delay_repeats_values_and_gaps_later():
    one = rig(block("x", "delay", input="a", time="2s"))
    results = [trace(one, "x", 1, a=value)[0] for value in (1, 2, None, 4, 5, 6)]
    assert results == approx([1, 1, 1, 2, math.nan, 4], nan_ok=True)


def test_a_long_delay_is_kept_to_a_thousandth():
    one = rig(block("x", "delay", input="a", time="5000s"))
    one.step(a=0)
    assert trace(one, "x", 5010, a=1).index(1) == approx(5000, abs=5)


def test_a_ramp_has_a_rate_for_each_direction():
    one = rig(block("x", "ramp", input="a", rate=60, fall_rate=120, per="1min"))
    one.step(a=0)
    assert trace(one, "x", 4, a=3) + trace(one, "x", 2, a=0) == approx([1, 2, 3, 3, 1, 0])


def test_a_slope_settles_on_the_true_rate():
    one = rig(block("x", "slope", input="a", per="1min", smoothing="5s"))
    slopes = [trace(one, "x", 1, a=100 + 0.5 * step)[0] for step in range(100)]
    assert (slopes[0], slopes[-1]) == approx((0, 30))


@pytest.mark.parametrize(
    ("keys", "readings", "expected"),
    [
        ({"select": "min"}, (3, 1, 2), (1, 1)),
        ({"select": "max"}, (3, 1, 2), (3, 0)),
        ({"select": "median"}, (3, 1, 2), (2, 2)),
        ({"select": "median"}, (3, None, 2), (2.5, 2)),
        ({"select": "median"}, (3, None, None), None),
        ({"select": "max"}, (3, None, 2), None),
        ({"select": "max", "min_good": 1}, (None, None, 2), (2, 2)),
        ({"select": "first_good"}, (None, 1, 2), (1, 1)),
        ({"select": "first_good"}, (None, None, None), None),
        ({"select": "index", "index": "b"}, (None, 2, 7), (7, 2)),
        ({"select": "index", "index": "b"}, (1, 3, 7), None),
        ({"select": "index", "index": "b"}, (1, 0.5, 7), None),
        ({"select": "index", "index": "b"}, (1, None, 7), None),
        ({"select": "condition", "when": ["a > 5", "a > 1"]}, (3, 1, None), (1, 1)),
        ({"select": "condition", "when": ["a > 5", "a > 1"]}, (0, 1, 2), (2, 2)),
        ({"select": "condition", "when": ["a > 5", "b > 0"]}, (None, 1, 2), None),
    ],
)
def test_a_selector_chooses_or_gives_nothing(keys, readings, expected):
    one = rig(block("x", "selector", inputs=["a", "b", "c"], **keys))
    one.step(**dict(zip("abc", readings, strict=True)))
    assert (one["x"], one["x.selected"]) == approx(expected or (math.nan, math.nan), nan_ok=True)
    assert not one.alarms()


def test_a_setting_survives_a_restart_until_the_file_changes():
    old = rig(block("x", "setting", value=5, limits=[0, 10]))
    assert "outside its limits" in old.set("x", 11)
    old.set("x", 7)
    assert trace(successor(old, down_s=9), "x", 1) == [7]
    assert trace(successor(old, config(block("x", "setting", value=6))), "x", 1) == [6]


@pytest.mark.parametrize(
    ("kind", "keys", "complaint"),
    [
        ("curve", {"input": "a", "points": [[0, 1], [0, 2]]}, "must rise"),
        ("formula", {"formula": "a + 1", "steers": "b"}, "not in the formula"),
        ("lag", {"input": "a", "time": "0s"}, "longer than zero"),
        ("selector", {"select": "index", "inputs": ["a", "b"]}, "go together"),
        ("selector", {"select": "condition", "inputs": ["a", "b"]}, "one for each input"),
        ("setting", {"value": 5, "limits": [0, 1]}, "outside its limits"),
        ("split_range", {"input": "a", "legs": {"one": {"from": [0, 1], "to": [5, 5]}}}, "different"),
        ("statistics", {"input": "a", "each": "week"}, "duration"),
        ("statistics", {"input": "a", "each": "day", "timezone": "Mars/Base"}, "known zone"),
        ("totaliser", {"input": "a", "per": "1h", "each": "batch"}, "go together"),
    ],
)
def test_wrong_settings_are_refused(kind, keys, complaint):
    with pytest.raises(ConfigError, match=complaint):
        rig(block("x", kind, **keys))
