"""What `<output>.proposed` shows while another controller has the valve."""

import math

import pytest
from pytest import approx

from firmware_io.quality import READ
from tests.blocks.loops import block, pid, rig, successor, trace
from tests.blocks.test_pid import CASCADE
from tests.blocks.test_tracking import BETWEEN


def shadowing(blocks, source="loop", **valves):
    one = rig(blocks, valve=source, **valves)
    one.registers["valve"], one.readings = 40.0, {"a": 50, "b": 40}
    one.mode("valve", "shadow")
    one.step(4)
    return one


def largest_difference(live, shadow):
    """`live` has the valve through upsets and a new setpoint, and `shadow` watches."""
    live.registers["valve"] = 40.0
    live.step(5, a=50, b=40)
    level, flow, differences = 50.0, 40.0, []
    for second in range(600):
        flow += (live.registers["valve"] - flow) / 5
        level += (1.25 * flow + 10 * math.sin(second / 40) - level) / 30
        for one in (live, shadow):
            one.step(a=level, b=flow)
            if second == 300:
                one.set("outer.setpoint" if "outer" in one.config.blocks else "loop.setpoint", 55)
            shadow.registers["valve"] = live.registers["valve"]
        differences.append(abs(shadow["valve.proposed"] - live.registers["valve"]))
    assert shadow.writes["valve"] == []
    return max(differences)


@pytest.mark.parametrize(
    "blocks",
    [
        pid(integral_time="40s"),
        pid(integral_time="40s", derivative_time="4s", setpoint_weight=0.5, feedforward="-0.2 * b"),
        pid(integral_time=None),
    ],
    ids=["plain", "with everything", "proportional"],
)
def test_a_loop_agrees_with_its_twin(blocks):
    assert largest_difference(rig(blocks, valve="loop"), shadowing(blocks)) < 0.5


def test_a_cascade_nearly_agrees_though_its_outer_loop_follows_the_inner_measurement():
    blocks = CASCADE.replace('"3s"', '"10s"')
    assert largest_difference(rig(blocks, valve="loop"), shadowing(blocks)) < 1


@pytest.mark.parametrize("wrong", [{"action": "direct"}, {"gain": 6.0}, {"setpoint": 45}])
def test_a_loop_that_would_do_otherwise_shows_it(wrong):
    live, shadow = rig(pid(integral_time="40s"), valve="loop"), shadowing(pid(integral_time="40s", **wrong))
    assert largest_difference(live, shadow) > 5


@pytest.mark.parametrize("between", BETWEEN)
def test_a_proposal_reaches_the_valve_does_not_wind_up_and_is_no_bump(between):
    one = shadowing(pid() + BETWEEN[between], "x")
    one.step(300, a=47)
    assert 4 < abs(one["valve.proposed"] - 40) < 15
    assert one.mode("valve", "auto") is None
    assert one.writes["valve"] == approx([40])


def test_a_proposal_is_shared_out_over_a_split_range():
    legs = {"low": {"from": [0, 50]}, "high": {"from": [50, 100]}}
    one = shadowing(pid() + block("split", "split_range", input="loop", legs=legs), "split.low")
    assert trace(one, "valve.proposed", 100, a=47)[-1] == approx(52)


def test_a_proposal_moves_no_other_valve():
    one = shadowing(pid() + pid("other", pv="b", setpoint=40, feedforward="loop"), armed="other")
    one.step(50, a=40)
    assert (one["valve.proposed"], one["loop"]) == approx((60, 40))
    assert set(one.writes["armed"]) == {0}


def test_a_proposal_starts_from_the_valve_each_time_and_outlives_a_snapshot():
    one = shadowing(pid())
    one.step(a=45)
    twin = successor(one)
    assert trace(twin, "valve.proposed", 3) == trace(one, "valve.proposed", 3) == approx([50] * 3)
    one.mode("valve", "auto")
    one.step(20)
    one.mode("valve", "shadow")
    one.status["valve"] = READ
    assert trace(one, "valve.proposed", 2) == approx([one.registers["valve"]] * 2, abs=1.1)


def test_nothing_is_proposed_until_the_loop_knows_where_the_valve_is():
    one = rig(pid(), valve="loop")
    one.registers["valve"], one.readings = 40.0, {"a": 45}
    one.mode("valve", "shadow")
    assert math.isnan(one["valve.proposed"])
    assert trace(one, "valve.proposed", 1) == approx([40])
