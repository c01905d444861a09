import pytest

from tests.core.rig import Rig

CONFIG = """
controller = { name = "c", cycle = "1s" }
devices.rio.url = "modbus+tcp://127.0.0.1:5020"
inputs.level = { device = "rio", register = "input:0", valid = [0, 100] }
inputs.other = { device = "rio", register = "input:1" }

[blocks.loop]
kind = "pid"
pv = "level"
setpoint = 30
gain = 4
integral_time = "60s"
action = "reverse"

[outputs.valve]
device = "rio"
register = "holding:0"
source = "loop"
limits = [0, 100]
safe = 0
start = "auto"
"""
BEHIND_A_FORMULA = (
    CONFIG.replace('source = "loop"', 'source = "f"') + '[blocks.f]\nkind = "formula"\nformula = "loop"\n'
)


def steady(text):
    rig = Rig(text)
    rig.registers["valve"] = 60.0
    rig.step(5, level=30, other=0)
    return rig


def reloaded(old, text):
    new = Rig(text)
    new.controller.restore(old.controller.snapshot())
    new.controller.reloaded()
    new.frame, new.readings, new.registers, new.status = old.frame, old.readings, old.registers, old.status
    new.step(5)
    return new


@pytest.mark.parametrize("text", [CONFIG, BEHIND_A_FORMULA])
def test_a_renamed_controller_takes_over_without_a_bump(text):
    assert reloaded(steady(text), text.replace("loop", "loop2")).writes["valve"] == pytest.approx([60] * 4)


def test_an_output_whose_permit_is_removed_is_written_again():
    old = steady(CONFIG + 'permit = "other"')
    assert old.writes["valve"] == []
    assert reloaded(old, CONFIG).writes["valve"]


def test_a_setpoint_outside_new_limits_moves_to_the_nearest():
    old = steady(CONFIG)
    old.set("loop.setpoint", 10)
    new = reloaded(old, CONFIG.replace("gain = 4", "gain = 4\nsetpoint_limits = [12, 100]"))
    assert new["loop.setpoint"] == 12
    assert [event.state for event in new.events if event.kind == "system"] == ["limited"]


def test_a_holding_output_still_obeys_an_interlock_that_goes_blind():
    interlock = '[interlocks.i]\nwhen = "other > 5"\noutputs = ["valve"]\nvalue = 3\n'
    rig = steady(CONFIG.replace("safe = 0", 'safe = "hold"') + interlock)
    rig.step(5, level=None)
    assert (rig.mode_of("valve"), rig.registers["valve"]) == ("safe", 60)
    rig.step(4, other=None)
    assert rig.registers["valve"] == 3


def test_an_acknowledged_alarm_sounds_again_for_another_cause():
    rig = steady(CONFIG + '[alarms.a]\nsignal = "other"\nhigh = 10\nlow = -10\n')
    rig.step(other=20)
    rig.command("ack", {})
    rig.step(other=-20)
    assert rig.alarms() == {"a": "active"}
    assert "below" in rig.events[-1].message


def test_an_alarm_of_an_older_checkpoint_does_not_outlive_a_newer_one():
    text = CONFIG + '[alarms.a]\nsignal = "other"\nhigh = 10\n'
    old, new = steady(text), Rig(text)
    old.step(other=20)
    new.controller.restore(old.controller.snapshot())
    old.step(other=0)
    old.command("ack", {})
    new.controller.restore(old.controller.snapshot())
    assert new.alarms() == {}
