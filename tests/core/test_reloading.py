import pytest

from tests.blocks.loops import block, config, pid, successor
from tests.core.rig import Rig

LOOP = pid(setpoint=30, gain=4)
CONFIG = config(LOOP, valve="loop")
BEHIND_A_FORMULA = config(LOOP + block("f", "formula", formula="loop"), valve="f")


def steady(text):
    rig = Rig(text)
    rig.registers["valve"] = 60.0
    rig.step(5, a=30, b=0)
    return rig


def reloaded(old, text):
    new = successor(old, text)
    new.controller.reloaded()
    new.step(5)
    return new


@pytest.mark.parametrize("text", [CONFIG, BEHIND_A_FORMULA])
def test_a_renamed_controller_takes_over_without_a_bump(text):
    assert reloaded(steady(text), text.replace("loop", "loop2")).writes["valve"] == pytest.approx([60] * 4)


def test_an_output_whose_permit_is_removed_is_written_again():
    old = steady(config(LOOP, valve=("loop", 'permit = "b"')))
    assert old.writes["valve"] == []
    assert reloaded(old, CONFIG).writes["valve"]


def test_a_setpoint_outside_new_limits_moves_to_the_nearest():
    old = steady(CONFIG)
    old.set("loop.setpoint", 10)
    new = reloaded(old, CONFIG.replace("gain = 4", "gain = 4\nsetpoint_limits = [12, 100]"))
    assert new["loop.setpoint"] == 12
    assert [event.state for event in new.events if event.kind == "system"] == ["limited"]


def test_a_holding_output_still_obeys_an_interlock_that_goes_blind():
    interlock = '[interlocks.i]\nwhen = "b > 5"\noutputs = ["valve"]\nvalue = 3\n'
    rig = steady(CONFIG.replace("safe = 0", 'safe = "hold"') + interlock)
    rig.step(5, a=None)
    assert (rig.mode_of("valve"), rig.registers["valve"]) == ("safe", 60)
    rig.step(4, b=None)
    assert rig.registers["valve"] == 3


def test_an_acknowledged_alarm_sounds_again_for_another_cause():
    rig = steady(CONFIG + '[alarms.odd]\nsignal = "b"\nhigh = 10\nlow = -10\n')
    rig.step(b=20)
    rig.command("ack", {})
    rig.step(b=-20)
    assert rig.alarms() == {"odd": "active"}
    assert "below" in rig.events[-1].message


def test_an_alarm_of_an_older_checkpoint_does_not_outlive_a_newer_one():
    text = CONFIG + '[alarms.odd]\nsignal = "b"\nhigh = 10\n'
    old, new = steady(text), Rig(text)
    old.step(b=20)
    new.controller.restore(old.controller.snapshot())
    old.step(b=0)
    old.command("ack", {})
    new.controller.restore(old.controller.snapshot())
    assert new.alarms() == {}


def test_a_fault_from_before_its_permit_was_removed_does_not_hasten_a_trip():
    old = steady(config(LOOP, valve=("loop", 'permit = "b"')))
    old.step(10, a=None)
    new = successor(old, CONFIG)
    new.step(2)
    assert new.mode_of("valve") == "auto"
