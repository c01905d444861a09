"""What must hold for all the blocks alike."""

import math

import numpy as np
import pytest

from edgectl.core.frame import Command
from tests.blocks.loops import block, pid, process, rig, successor

PHASES = [
    {
        "name": "up",
        "set": {"v": "p + s.time_in_phase"},
        "until": "a > 50",
        "confirm": "2s",
        "timeout": "9s",
        "on_timeout": "next",
    },
    {"name": "down", "min_time": "4s"},
]
READING_CLEAN_A = {
    "p": pid("p", pv="clean.a", gain="g", derivative_time="2s", setpoint_weight=0.5, min_move=0.3),
    "formula": block("formula", "formula", formula="clean.a + 1"),
    "curve": block("curve", "curve", input="clean.a", points=[[0, 0], [90, 50]]),
    "lag": block("lag", "lag", input="clean.a", time="4s"),
    "ramp": block("ramp", "ramp", input="clean.a", rate=0.1),
    "slope": block("slope", "slope", input="clean.a", per="1s", smoothing="3s"),
    "selector": block("selector", "selector", select="min", inputs=["clean.a", "p"]),
    "split.low": block("split", "split_range", input="clean.a", legs={"low": {"from": [0, 90]}}),
    "total": block(
        "total", "totaliser", input="clean.a", per="1s", each="batch", batch="s.batch", max_gap="0s"
    ),
}
EVERY_KIND = "".join(
    [
        *READING_CLEAN_A.values(),
        block("clean", "elm_filter", model="filter.npz"),
        block("g", "setting", value=2),
        pid("inner", pv="b", setpoint="ramp", track_when="c > 31"),
        block("delay", "delay", input="inner", time="3s"),
        block(
            "s", "sequence", idle={"v": 5}, phases=PHASES, auto_start=True, repeat=True, hold_when="b > 90"
        ),
        block("window", "statistics", input="b", window="7s"),
        block("periods", "statistics", input="b", each="11s", upper_spec=30),
        block("sample", "sample", expires="20s", smoothing=0.5),
        block("advice", "advice", input="lag", limits=[0, 99], expires="15s"),
    ]
)
RESUMING = 'on_recovery = "resume"\nmax_rate = 3.0'
COMMANDS = {
    10: Command("set", {"sample": 4.0, "advice.command": "accept", "g": 3.0}, "test"),
    30: Command("mode", {"one": "manual"}, "test"),
    45: Command("mode", {"one": "auto"}, "test"),
    70: Command("set", {"p.setpoint": 55.0, "s.command": "hold"}, "test"),
    80: Command("set", {"s.command": "restart", "total.command": "reset"}, "test"),
}


def everything(files):
    return rig(EVERY_KIND, files, one=("s.v", RESUMING), two=("delay", RESUMING))


def step(one, rows, place):
    readings = {
        name: None if math.isnan(value) else value
        for name, value in zip("abc", rows[place].tolist(), strict=True)
    }
    result = one.step(commands=[COMMANDS[place]] if place in COMMANDS else [], **readings)
    return np.array([*result.values, *result.quality, *result.demands]), result.events


def test_a_snapshot_at_any_step_carries_on_bit_for_bit(filter_files):
    rows = process(110, seed=2)
    rows[35, 0], rows[52:60, 0], rows[85:87, 1], rows[90:, 2] = 80, np.nan, np.nan, rows[90:, 2] + 10
    unbroken, handed_on = everything(filter_files), everything(filter_files)
    for place in range(len(rows)):
        (expected, events), (found, found_events) = step(unbroken, rows, place), step(handed_on, rows, place)
        np.testing.assert_array_equal(found, expected, f"at step {place}")
        assert found_events == events
        handed_on = successor(handed_on)
    assert not any(name.endswith(".error") for name in unbroken.alarms())


@pytest.mark.parametrize(
    ("reading", "count", "quality"), [(80, 1, "substituted"), (None, 6, "stale"), (math.nan, 6, "bad")]
)
def test_a_result_is_no_better_than_its_input_and_recovers_with_it(filter_files, reading, count, quality):
    one, rows = everything(filter_files), process(70, seed=2)
    for a, b, c in rows[:40].tolist():
        one.step(a=a, b=b, c=c)
    for _, b, c in rows[40 : 40 + count].tolist():
        one.step(a=reading, b=b, c=c)
    expected = dict.fromkeys(READING_CLEAN_A, quality) | ({"total": "bad"} if count > 1 else {})
    assert {name: one.quality(name) for name in READING_CLEAN_A} == expected
    for a, b, c in rows[40 + count :].tolist():
        one.step(a=a, b=b, c=c)
    assert {one.quality(name) for name in READING_CLEAN_A} == {"good"}
