"""Whatever stands between a controller and its valve, there is no windup and no bump."""

import pytest
from pytest import approx

from edgectl.config.problems import ConfigError
from tests.blocks.loops import block, pid, put_in_manual, rig, trace

BETWEEN = {
    "scaled": block("x", "formula", formula="2 * loop + b"),
    "inverted": block("x", "formula", formula="100 - loop"),
    "square": block("x", "formula", formula="loop * abs(loop) / 50"),
    "clipped": block("x", "formula", formula="clip(loop, 5, 90)"),
    "conditional": block("x", "formula", formula="loop if b > 0 else 0"),
    "curve": block("x", "curve", input="loop", points=[[0, 0], [50, 20], [100, 95]]),
    "lag": block("x", "lag", input="loop", time="5s"),
    "delay": block("x", "delay", input="loop", time="3s"),
    "ramp": block("x", "ramp", input="loop", rate=3),
    "min": block("x", "selector", select="min", inputs=["loop", 85]),
    "first_good": block("x", "selector", select="first_good", inputs=["loop", "b"]),
    "chain": block("y", "lag", input="loop", time="2s") + block("x", "formula", formula="0.8 * y + 15"),
    "sequence": block(
        "s", "sequence", auto_start=True, idle={"v": 0}, phases=[{"name": "on", "set": {"v": "loop"}}]
    )
    + block("x", "formula", formula="s.v"),
}


@pytest.fixture(params=BETWEEN)
def one(request):
    one = rig(pid() + BETWEEN[request.param], valve="x")
    one.registers["valve"] = 40.0
    one.step(5, a=50, b=7)
    return one


def test_it_starts_where_the_valve_is(one):
    assert one.writes["valve"] == approx([40] * 4)


def test_transfer_has_no_bump(one):
    put_in_manual(one, "valve", 23)
    one.step(60, a=30)
    assert one.mode("valve", "auto") is None
    assert one.registers["valve"] == approx(23)


def test_it_leaves_a_limit_as_soon_as_the_error_turns(one):
    one.step(600, a=45)
    at_limit = one.registers["valve"]
    one.step(5, a=51)
    assert abs(one.registers["valve"] - at_limit) > 1
    assert -30 < one["loop"] < 130


def test_a_valve_in_manual_does_not_falsify_a_measurement():
    one = rig(block("smooth", "lag", input="a", time="5s"), valve="smooth")
    one.step(3, a=10)
    put_in_manual(one, "valve", 80)
    assert trace(one, "smooth", 3) == [10, 10, 10]


def test_two_controllers_in_one_sum_do_not_both_make_up_the_difference():
    one = rig(pid() + pid("trim", pv="b") + block("x", "formula", formula="loop + trim"), valve="x")
    one.step(3, a=40, b=45)
    put_in_manual(one, "valve", 60)
    one.step(10)
    assert one["x"] == approx(60)


def test_an_override_takes_over_when_its_own_error_turns_and_hands_back():
    limiter = pid("limiter", pv="b", setpoint=80)
    one = rig(pid() + limiter + block("x", "selector", select="min", inputs=["loop", "limiter"]), valve="x")
    one.registers["valve"] = 30.0
    one.step(100, a=49.9, b=70)
    assert one["x.selected"] == 0
    assert one["limiter"] == approx(one["x"] + 20, abs=1)
    before = one["x"]
    one.step(20, b=81)
    assert one["x.selected"] == 1
    assert before - 8 < one["x"] < before
    one.step(200, b=80.01)
    assert one["loop"] == approx(one["x"], abs=0.5)
    one.step(b=75)
    assert one["x.selected"] == 0


def test_the_controller_that_is_not_chosen_takes_over_without_a_bump():
    chooser = block("x", "selector", select="condition", inputs=["loop", "spare"], when=["c > 0"])
    one = rig(pid() + pid("spare", pv="b") + chooser, valve="x")
    one.step(30, a=45, b=10, c=1)
    before = one["x"]
    assert trace(one, "x", 1, c=0) == approx([before])


SPLIT = pid() + block(
    "split",
    "split_range",
    input="loop",
    legs={"cool": {"from": [0, 48], "to": [100, 0]}, "heat": {"from": [52, 100]}},
)


def test_split_range_crosses_its_gap_and_does_not_wind_up():
    one = rig(SPLIT, cool="split.cool", heat="split.heat")
    one.registers["cool"] = 50.0
    one.step(3, a=50)
    assert (one["loop"], one.registers["cool"]) == approx((24, 50))
    one.step(400, a=48)
    assert one.registers == {"cool": 0, "heat": 100}
    one.step(a=51)
    assert one.registers["heat"] < 100


def test_split_range_tracks_the_valve_that_is_open():
    one = rig(SPLIT, cool="split.cool", heat="split.heat")
    one.step(3, a=50)
    put_in_manual(one, "cool", 0)
    put_in_manual(one, "heat", 25)
    one.step(20, a=20)
    one.command("mode", {"cool": "auto", "heat": "auto"})
    assert one.registers == approx({"cool": 0, "heat": 25})


def test_a_loop_that_could_not_hear_from_its_valve_is_refused():
    with pytest.raises(ConfigError, match=r"blocks.loop.*only through previous"):
        rig(pid() + block("x", "formula", formula="previous(loop)"), valve="x")
