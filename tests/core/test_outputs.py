import math

import pytest

from edgectl.core.frame import UNRECORDED
from edgectl.core.stored import decode, encode
from firmware_io.quality import ALTERED, READ, RELINQUISHED, WRITTEN
from tests.blocks.loops import config, pid
from tests.core.rig import Rig

CONFIG = """
[controller]
name = "tank"
cycle = "100ms"
[devices.rio]
url = "modbus+tcp://127.0.0.1:5020"
[inputs.level]
device = "rio"
register = "input:0"
[inputs.wanted]
device = "rio"
register = "input:1"
stale_after = "1s"
[inputs.other]
device = "rio"
register = "input:2"
[outputs.valve]
device = "rio"
register = "holding:100"
source = "wanted"
limits = [10, 90]
max_rate = 20.0
safe = 0
start = "auto"
[interlocks.full]
when = "level > 48"
outputs = ["valve"]
"""


def rig(**keys):
    value = keys.pop("value", None)
    overrides = {f"outputs.valve.{key}": setting for key, setting in keys.items()}
    made = Rig(CONFIG, overrides={**overrides, "interlocks.full.value": value})
    made.registers["valve"] = 40.0
    made.readings.update(level=20.0, wanted=50.0, other=1.0)
    return made


def running(**keys):
    made = rig(**keys)
    made.step(20)
    made.writes["valve"].clear()
    return made


def test_auto_moves_from_the_read_back_at_its_rate_up_to_its_limit():
    tank = rig()
    tank.step(40, wanted=200.0)
    assert tank.writes["valve"][:3] == [42, 44, 46]
    assert tank.writes["valve"][-1] == 90


def test_a_valve_found_outside_its_limits_comes_back_at_its_rate():
    tank = rig()
    tank.registers["valve"] = 0.0
    tank.step(10, wanted=-5.0)
    assert tank.writes["valve"][:6] == [2, 4, 6, 8, 10, 10]


def test_shadow_writes_nothing_and_only_reports_a_trip():
    tank = rig(start="shadow")
    tank.step(5)
    assert (tank["valve"], tank["valve.proposed"]) == (40, 50)
    tank.step(50, level=49.0)
    assert "shadow" in tank.mode("valve", "safe")
    assert tank.writes["valve"] == []
    assert math.isnan(tank.controller.stop_demands()[0])
    assert [event.state for event in tank.events if event.kind == "trip"] == ["reported"]


def test_an_interlock_trips_at_once_and_only_a_mode_command_clears_it():
    tank = running()
    tank.step(level=49.0)
    assert tank.writes["valve"] == [0]
    assert "interlock full" in tank.mode("valve", "auto")
    tank.step(100, level=20.0)
    assert tank.command("ack", {}) is None
    assert set(tank.writes["valve"]) == {0}
    assert tank.mode("valve", "auto") is None
    assert tank.writes["valve"][-1] == 2
    assert "trip" not in tank.alarms()


@pytest.mark.parametrize("lost", ["wanted", "level"])
def test_a_lost_signal_holds_for_the_fault_delay_and_then_trips(lost):
    tank = running()
    tank.step(21, **{lost: None})
    assert tank.writes["valve"] == [50] * 20 + [0]


def test_an_interlock_with_no_answer_counts_as_a_fault():
    tank = Rig(CONFIG, overrides={"interlocks.full.when": "level / other > 48"})
    tank.step(20, level=1.0, wanted=50.0, other=1.0)
    tank.step(21, other=0.0)
    assert tank.mode_of("valve") == "safe"


def test_a_true_interlock_does_not_use_up_the_fault_delay():
    tank = running()
    tank.status["valve"] = READ | UNRECORDED
    tank.step(30, level=49.0)
    tank.status["valve"] = READ
    tank.step(level=20.0)
    tank.step(15, wanted=None)
    assert tank.mode_of("valve") == "auto"


def test_failing_writes_trip_and_block_the_way_back():
    tank = running()
    tank.refusing.add("valve")
    tank.step(20)
    assert tank.mode_of("valve") == "auto"
    tank.step(2)
    assert "writes are failing" in tank.mode("valve", "auto")
    tank.refusing.clear()
    tank.step(2)
    assert tank.mode("valve", "auto") is None


def test_manual_starts_where_the_valve_is_and_ignores_a_bad_source():
    tank = running()
    assert "manual first" in tank.set("valve", 60)
    tank.mode("valve", "manual")
    tank.step(50, wanted=None)
    assert set(tank.writes["valve"]) == {50}
    assert "outside its limits" in tank.set("valve", 95)
    tank.set("valve", 53)
    tank.step()
    assert tank.writes["valve"][-2:] == [52, 53]


def test_resume_waits_for_the_recovery_delay_but_never_follows_a_commanded_safe():
    tank = running(on_recovery="resume")
    tank.step(level=49.0)
    tank.step(50, level=20.0)
    assert tank.mode_of("valve") == "safe"
    tank.step()
    assert tank.mode_of("valve") == "auto"
    tank.step(level=49.0)
    tank.mode("valve", "safe")
    tank.step(200, level=20.0)
    assert tank.mode_of("valve") == "safe"


def test_hold_repeats_the_last_value_unless_an_interlock_names_one():
    tank = running(safe="hold", value=5.0)
    tank.step(30, wanted=None)
    assert (tank.mode_of("valve"), set(tank.writes["valve"])) == ("safe", {50})
    assert math.isnan(tank.controller.stop_demands()[0])
    tank.step(level=49.0)
    tank.step(level=20.0)
    assert tank.writes["valve"][-2:] == [5, 5]


def test_after_a_reconnect_it_moves_on_from_what_the_device_holds():
    tank = running()
    tank.registers["valve"], tank.status["valve"] = 20.0, READ
    tank.step(3)
    assert tank.writes["valve"] == [22, 24]


def test_without_a_read_back_only_safe_is_written():
    tank = rig()
    tank.status["valve"] = 0
    tank.step(60)
    assert set(tank.writes["valve"]) == {0}


def test_at_start_signals_get_their_stale_time_before_the_fault_delay_counts():
    tank = rig()
    tank.step(30, wanted=None)
    assert tank.writes["valve"] == []
    tank.step()
    assert tank.writes["valve"] == [0]


def test_without_its_permit_it_behaves_as_in_shadow():
    tank = running(permit="other")
    tank.step(50, other=0.0, level=49.0)
    assert tank.writes["valve"] == []
    assert math.isnan(tank.controller.stop_demands()[0])
    tank.registers["valve"], tank.status["valve"] = 70.0, READ
    tank.step(2, level=20.0)
    tank.step(other=1.0)
    assert tank.writes["valve"] == [68]


def test_a_valve_that_does_not_follow_alarms():
    tank = rig(readback="other", follow_delay="1s")
    tank.step(12, other=40.0, wanted=70.0)
    assert tank.writes["valve"][0] == 42
    assert "valve.not_following" not in tank.alarms()
    tank.step(10)
    assert tank.alarms()["valve.not_following"] == "active"


@pytest.mark.parametrize(("why_not", "mode"), [(None, "auto"), ("down too long", "safe")])
def test_a_restart_keeps_auto_only_if_it_may(why_not, mode):
    before = running(start="shadow", on_recovery="resume")
    before.mode("valve", "auto")
    after = rig(start="shadow", on_recovery="resume")
    after.controller.restore(decode(encode(before.controller.snapshot())))
    after.controller.restarted(why_not, 0.1)
    after.step(200)
    assert after.mode_of("valve") == mode


def test_a_command_is_carried_out_whole_or_not_at_all():
    tank = running()
    assert "did you mean 'valve'" in tank.command("mode", {"valve": "manual", "valv": "manual"})
    assert tank.mode_of("valve") == "auto"
    assert (tank.events[-1].state, "from test" in tank.events[-1].message) == ("refused", True)


def test_a_readback_that_dies_is_a_valve_that_does_not_follow_and_trips_at_the_next_reconnect():
    tank = rig(readback="other", follow_delay="1s")
    tank.step(20, other=50.0)
    tank.step(15, other=None, wanted=60.0)
    assert (tank.mode_of("valve"), tank.registers["valve"]) == ("auto", 60)
    assert tank.alarms()["valve.not_following"] == "active"
    tank.status["valve"], tank.writes["valve"] = 0, []
    tank.step(25)
    assert set(tank.writes["valve"]) == {0}


def reconnect(tank, register=None):
    tank.status["valve"] = 0
    tank.step(2)
    tank.status["valve"], tank.writes["valve"] = 0 if tank.unreadable else READ, []
    if register is not None:
        tank.registers["valve"] = register


def through_safe(tank):
    tank.mode("valve", "safe")
    tank.mode("valve", "auto")


def through_shadow(tank):
    tank.mode("valve", "shadow")
    tank.status["valve"] = READ
    tank.step(2)
    tank.mode("valve", "auto")


@pytest.mark.parametrize("fresh_start", [reconnect, through_safe, through_shadow])
def test_a_failed_position_transmitter_never_becomes_a_demand(fresh_start):
    tank = rig(readback="other", limits=[0, 60])
    tank.step(20, other=50.0)
    tank.step(other=100.0)
    fresh_start(tank)
    tank.step(50)
    assert (tank.mode_of("valve"), max(tank.writes["valve"])) == ("auto", 50)


@pytest.mark.parametrize(("shown", "first_write"), [(50.0, 50), (20.0, 22), (3.0, 12), (100.0, 0)])
def test_a_transmitter_stands_in_for_an_unreadable_register_only_if_it_is_plausible(shown, first_write):
    tank = rig(readback="other")
    tank.unreadable.add("valve")
    tank.status["valve"] = 0
    tank.step(20, other=40.0)
    assert tank.writes["valve"][0] == 42
    reconnect(tank)
    tank.step(30, other=shown)
    assert tank.writes["valve"][0] == first_write


@pytest.mark.parametrize("mode", ["auto", "manual"])
@pytest.mark.parametrize(("scale", "register"), [(0.01, 655.35), (0.01, 327.67), (0.002, 131.07)])
def test_an_absurd_register_is_no_starting_point(mode, scale, register):
    tank = running(scale=scale)
    tank.mode("valve", mode)
    reconnect(tank, round(register / scale) * scale)
    tank.step(30)
    assert set(tank.writes["valve"]) == {0}
    assert f"its register holds {register}" in tank.controller.outputs["valve"].trip


def test_manual_is_the_way_out_of_an_absurd_register():
    tank = rig(start="shadow", safe="hold", value=5.0)
    tank.registers["valve"] = 65535.0
    tank.step(2)
    assert "its register holds 65535" in tank.mode("valve", "auto")
    assert tank.mode("valve", "manual") is None
    tank.step(50)
    assert (tank.writes["valve"], tank.alarms()) == ([], {"valve.not_following": "active"})
    tank.set("valve", 30)
    assert tank.mode("valve", "auto") is None
    assert tank.writes["valve"] == [30, 32]


def test_a_register_that_does_not_keep_its_value_alarms_and_is_not_adopted_by_hold():
    tank = running(safe="hold", value=5.0)
    tank.mode("valve", "safe")
    tank.registers["valve"], tank.status["valve"] = 90.0, WRITTEN | ALTERED
    tank.step()
    assert (tank["valve"], tank.writes["valve"][-1]) == (90, 50)
    assert tank.alarms() == {"valve.not_following": "active"}


def test_the_alarm_never_says_that_a_register_wrongly_holds_what_was_sent():
    tank = running()
    tank.registers["valve"], tank.status["valve"] = 50.0, WRITTEN | ALTERED
    tank.step()
    assert "has not always kept" in tank.controller.outputs["valve"].check.alarm.message


def test_the_alarm_stands_while_another_master_is_caught_only_now_and_then():
    tank = running()
    for _ in range(3):
        tank.registers["valve"], tank.status["valve"] = 90.0, WRITTEN | ALTERED
        tank.step(250)
    assert [event.state for event in tank.events if event.name == "valve.not_following"] == ["active"]
    tank.step(60)
    assert tank.alarms()["valve.not_following"] != "active"


def test_a_lost_permit_is_a_fault_and_interlocks_still_act():
    tank = running(permit="other")
    tank.step(5, other=None, wanted=70.0)
    assert (tank.writes["valve"], list(tank.controller.stop_demands())) == ([50] * 5, [0])
    tank.step(level=49.0)
    assert tank.writes["valve"][-1] == 0
    tank = running(permit="other")
    tank.step(21, other=None)
    assert tank.controller.outputs["valve"].trip == "its permit other is stale"


def test_a_permit_that_was_false_gives_no_right_to_write_by_being_lost():
    tank = running(permit="other")
    tank.step(other=0.0)
    tank.step(50, other=None, level=49.0)
    assert tank.writes["valve"] == []


def test_a_permit_that_chatters_alarms():
    tank = running(permit="other")
    for step in range(8):
        tank.step(other=step % 2)
    assert tank.alarms() == {"valve.permit": "active"}


@pytest.mark.parametrize(
    ("keys", "hands_back"),
    [({"safe": "hold", "value": 5.0, "permit": "other"}, True), ({"permit": "other"}, False)],
)
def test_a_trip_with_no_safe_value_stops_the_heartbeat_until_the_plc_has_taken_over(keys, hands_back):
    tank = running(**keys)
    assert tank.result.armed[0] not in (0, RELINQUISHED)
    assert (tank.step(30, wanted=None).armed[0] == RELINQUISHED) == hands_back
    assert tank.step(other=0.0).armed[0] not in (0, RELINQUISHED)


@pytest.mark.parametrize(("stall_s", "mode"), [(6, "auto"), (70, "safe")])
def test_a_stall_counts_as_downtime(stall_s, mode):
    tank = running(on_recovery="resume")
    tank.frame.time_s, tank.frame.missed_cycles = tank.frame.time_s + stall_s, 10 * stall_s
    tank.step()
    tank.frame.missed_cycles = 0
    tank.step(100)
    assert tank.mode_of("valve") == mode


def test_a_stall_between_two_faulty_cycles_does_not_use_up_the_fault_delay():
    tank = running()
    tank.step(wanted=None)
    tank.frame.time_s += 6
    tank.step()
    assert tank.mode_of("valve") == "auto"


def test_an_operator_is_obeyed_whatever_the_register_holds():
    tank = running()
    tank.mode("valve", "manual")
    tank.set("valve", 10)
    for _ in range(30):
        tank.registers["valve"], tank.status["valve"] = 90.0, WRITTEN | ALTERED
        tank.step()
    assert tank.writes["valve"][-1] == 10


def test_a_transmitter_that_shows_the_last_acknowledged_value_is_believed():
    tank = running(readback="other", max_rate=200.0)
    tank.unreadable.add("valve")
    tank.refusing.add("valve")
    tank.step(other=50.0, wanted=10.0)
    tank.refusing.clear()
    tank.status["valve"] = 0
    tank.step(30)
    assert (tank.mode_of("valve"), tank.writes["valve"][0]) == ("auto", 30)


@pytest.mark.parametrize("arrives", [True, False])
def test_a_link_that_drops_before_each_acknowledgement_keeps_the_loop_in_control(arrives):
    tank = Rig(config(pid(setpoint=30, gain=4.0, integral_time="1h"), cycle="100ms", valve="loop"))
    tank.registers["valve"] = 40.0
    tank.step(5, a=30.0)
    for level in (29.0, 28.0, 27.0):
        held, tank.status["valve"] = tank.registers["valve"], 0
        tank.step(a=level)
        tank.status["valve"] = READ
        tank.step()
        if not arrives:
            tank.registers["valve"] = held
    assert tank.writes["valve"][-3:] == pytest.approx([44, 48, 52], abs=0.1)
