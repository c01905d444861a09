from edgectl.core.frame import Notice
from tests.core.rig import Rig

CONFIG = """
[controller]
name = "tank"
cycle = "1s"
[devices.rio]
url = "modbus+tcp://127.0.0.1:5020"
""" + "".join(
    f'[inputs.{name}]\ndevice = "rio"\nregister = "input:{n}"\n' for n, name in enumerate("abcdefghijkl")
)


def rig(**alarm):
    made = Rig(CONFIG, overrides={"alarms.watch": alarm} if alarm else {})
    made.step(10, **dict.fromkeys("abcdefghijkl", 0.0))
    return made


def states(tank):
    return [event.state for event in tank.events if event.kind == "alarm"]


def test_a_limit_has_a_delay_a_deadband_and_waits_to_be_acknowledged():
    tank = rig(signal="a", high=10, deadband=2, delay="3s")
    tank.step(3, a=11.0)
    assert tank.alarms() == {}
    tank.step()
    tank.step(5, a=9.0)
    assert tank.alarms() == {"watch": "active"}
    tank.step(a=7.0)
    assert tank.alarms() == {"watch": "cleared"}
    tank.command("ack", {"watch": None})
    assert (tank.alarms(), states(tank)) == ({}, ["active", "cleared", "acknowledged"])


def test_a_lost_sensor_does_not_clear_its_alarm():
    tank = rig(signal="a", low=-1)
    tank.step(a=-2.0)
    tank.step(10, a=None)
    assert tank.alarms() == {"watch": "active", "a.quality": "active"}


def test_deviation_and_rate():
    tank = rig(signal="a", setpoint="b", deviation=5)
    tank.step(b=6.0)
    assert "watch" in tank.alarms()
    tank = rig(signal="a", rate=1.0, rate_window="4s")
    for level in range(20):
        tank.step(a=0.9 * level)
    assert tank.alarms() == {}
    for level in range(5):
        tank.step(a=17 - 1.5 * level)
    assert "watch" in tank.alarms()


def test_shelving_expires_and_the_alarm_sounds_again():
    tank = rig(when="a > 1")
    tank.step(a=2.0)
    assert tank.command("shelve", {"watch": 10}) is None
    tank.step(9)
    assert tank.alarms() == {"watch": "shelved"}
    tank.step()
    assert states(tank) == ["active", "shelved", "unshelved", "active"]
    assert "24 hours" in tank.command("shelve", {"watch": 1e6})


def test_a_suppressed_alarm_is_silent_until_its_phase_ends():
    tank = rig(signal="a", high=1, suppress_when="b")
    tank.step(5, a=2.0, b=1.0)
    assert states(tank) == []
    tank.step(b=0.0)
    assert states(tank) == ["active"]


def test_a_dead_device_raises_one_alarm():
    tank = rig()
    tank.step(30, notices=[Notice("device.rio", True, "no reply")], **dict.fromkeys("abcdefghijkl"))
    tank.step(notices=[Notice("device.rio", False)])
    tank.step(30, **dict.fromkeys("abcdefghijkl", 0.0))
    assert tank.alarms() == {"device.rio": "cleared"}


def test_many_bad_inputs_of_a_live_device_share_one_alarm():
    tank = rig()
    tank.step(5, **dict.fromkeys("abcdefghij"))
    assert tank.alarms() == {"device.rio.inputs": "active"}


def test_a_spell_of_overruns_is_one_alarm():
    tank = rig()
    tank.frame.missed_cycles = 2
    tank.step(20)
    tank.frame.missed_cycles = 0
    tank.step(101)
    assert states(tank) == ["active", "cleared"]
