"""From a request's bytes to its reply or its command."""

import math
import struct

import pytest

from edgectl.config.problems import ConfigError
from edgectl.modbus_server.points import RefusalError
from edgectl.modbus_server.protocol import Commander, parse_write, read_reply
from tests.modbus_server.maps import POINTS, served


def read(registers, text):
    return read_reply(registers, bytes.fromhex(text)).hex().upper()


@pytest.mark.parametrize(
    ("request_text", "reply"),
    [
        ("04 0000 0008", "04 10 41480000 04E2 FFFEFFFF 0000 0000 0002"),
        ("04 0007 0001", "04 02 0002"),
        ("04 0009 0004", "04 08 0000 0000 0000 2940"),
        ("02 0000 000A", "02 02 01 02"),
        ("02 0009 0001", "02 01 01"),
        ("03 0000 0005", "03 0A 42480000 0002 0000 FFFF"),
        ("04 0001 0001", "84 02"),
        ("04 0000 0001", "84 02"),
        ("04 0009 0005", "84 02"),
        ("04 FFFF 0002", "84 02"),
        ("04 0000 0000", "84 03"),
        ("04 0000 007E", "84 03"),
        ("04 0000", "84 03"),
        ("11", "91 01"),
    ],
)
def test_a_read(request_text, reply):
    assert read(served()[1], request_text) == reply.replace(" ", "")


@pytest.mark.parametrize("value", [None, math.nan, 1e39])
def test_no_value_and_one_that_does_not_fit_are_never_a_number(value):
    one, registers = served()
    one.step(a=value, b=value, c=None)
    assert math.isnan(struct.unpack(">f", bytes.fromhex(read(registers, "04 0000 0002")[4:]))[0])
    assert [read(registers, text) for text in ("04 0002 0001", "04 0003 0002", "02 0009 0001")] == [
        *("8404", "040400008000", "8204")
    ]


class Master:
    def __init__(self, points=POINTS):
        (self.rig, self.registers), self.commander, self.now_s = served(points), Commander(), 0.0

    def write(self, text, after_s=1.0):
        """The command's verb and targets, None for no command, or the exception code."""
        self.now_s += after_s
        try:
            writes = parse_write(self.registers, bytes.fromhex(text))
            command = self.commander.command(writes, "test", self.now_s)
        except RefusalError as refusal:
            return refusal.code
        if command and self.rig.step(commands=[command]).refusals[0]:
            return 3
        self.commander.carried_out(writes, self.now_s)
        return command and (command.verb, command.targets)


@pytest.mark.parametrize(
    ("request_text", "outcome"),
    [
        ("10 0000 0002 04 42706666", ("set", {"loop.setpoint": 60.1})),
        ("10 0000 0002 04 42480000", None),
        ("10 0000 0002 04 7FC00000", 3),
        ("10 0000 0002 04 42C80000", 3),
        ("06 0000 4248", 2),
        ("06 0002 0001", ("mode", {"valve": "manual"})),
        ("06 0002 0009", 3),
        ("10 0003 0002 04 0001 0003", ("set", {"batch.command": "start", "lab": 0.3})),
        ("10 0000 0003 06 42480000 0003", ("mode", {"valve": "safe"})),
        ("10 0000 0003 06 42400000 0003", 3),
        ("06 0003 0000", None),
        ("06 0004 FFFF", 3),
        ("06 0005 0001", 2),
        ("05 0000 FF00", ("set", {"batch.command": "start"})),
        ("05 0000 0000", None),
        ("05 0000 0001", 3),
        ("05 0002 FF00", ("mode", {"valve": "safe"})),
        ("10 0000 0002 04 4248", 3),
    ],
)
def test_a_write(request_text, outcome):
    assert Master().write(request_text) == outcome


def test_a_master_that_writes_auto_in_every_scan_does_not_clear_a_trip():
    master = Master()
    assert [master.write("06 0002 0002") for _ in range(5)][2:] == [None] * 3
    master.rig.step(5, a=None)
    master.rig.step(a=12.5)
    assert {master.write("06 0002 0002") for _ in range(40)} == {3}
    assert master.write("05 0001 0000") == ("ack", {})
    assert master.rig.mode_of("valve") == "safe"
    assert master.write("06 0002 0002", after_s=600) == 3  # Its cable was out.
    master.write("06 0002 0001")
    assert master.write("06 0002 0002") == ("mode", {"valve": "auto"})


@pytest.mark.parametrize(("tries", "mode"), [(4, "auto"), (15, "safe")])
def test_auto_that_was_refused_in_every_scan_does_not_wait_for_the_cause_to_go(tries, mode):
    master = Master()
    master.rig.step(5, a=None)
    assert {master.write("06 0002 0002") for _ in range(tries)} == {3}
    master.rig.step(a=12.5)
    master.write("06 0002 0002")
    assert master.rig.mode_of("valve") == mode


def test_an_operator_who_clicked_twice_is_not_taken_for_a_scan_later():
    master = Master()
    for _ in range(3):
        master.write("06 0002 0002")
    master.rig.mode("valve", "manual")
    assert master.write("06 0002 0002", after_s=11) == ("mode", {"valve": "auto"})


def test_a_master_that_writes_zeros_disarms_nothing_but_a_button_does():
    master = Master(POINTS + '"coil:3" = { signal = "valve.mode", word = "shadow" }\n')
    assert master.write("10 0002 0002 04 0000 0000") == 3
    assert master.rig.mode_of("valve") == "auto"
    assert master.write("05 0003 FF00") == ("mode", {"valve": "shadow"})
    assert master.write("10 0002 0002 04 0000 0000") is None


def test_the_safe_button_always_works():
    master = Master()
    for _ in range(30):
        master.write("05 0002 FF00")
        assert master.rig.mode_of("valve") == "safe"
        master.rig.mode("valve", "auto")


def test_buttons_that_are_never_released_work_in_turn():
    buttons = '"coil:3" = { signal = "valve.mode", word = "manual" }\n'
    master = Master(POINTS + buttons + buttons.replace("3", "4").replace("manual", "auto"))
    for _ in range(4):
        assert master.write("05 0003 FF00") == ("mode", {"valve": "manual"})
        assert master.write("05 0004 FF00") == ("mode", {"valve": "auto"})


@pytest.mark.parametrize("scans", [0, 5])
def test_a_scan_acknowledges_no_alarm_but_an_operator_each(scans):
    master = Master()
    for _ in range(scans):
        master.write("05 0001 0000")
    for _ in range(5):
        master.rig.step(5, a=None)
        assert master.write("05 0001 0000") == (None if scans else ("ack", {}))
        master.rig.step(a=12.5)
        master.rig.mode("valve", "auto")
    assert master.write("05 0001 FF00") is None


def test_a_button_that_is_held_does_not_start_the_next_batch():
    master = Master()
    master.write("05 0000 FF00")
    master.write("05 0000 FF00")
    master.rig.step(3, a=95)
    assert [master.write("05 0000 FF00") for _ in range(20)] == [None] * 20
    master.write("05 0000 0000")
    assert master.write("05 0000 FF00") == ("set", {"batch.command": "start"})


@pytest.mark.parametrize(
    ("points", "words"),
    [
        ('"40001" = { signal = "a" }', 'usually means "holding:0"'),
        ('"input:0" = { signal = "lop" }', "points.input:0: no signal is named 'lop'"),
        ('"input:0" = { signal = "a", type = "float32" }\n"input:1" = { signal = "b" }', "overlaps"),
        ('"input:0" = { signal = "a" }\n"input:0x0" = { signal = "b" }', "overlaps"),
        ('"input:65535" = { signal = "a", type = "int32" }', "no room"),
        ('"coil:0" = { signal = "a", type = "int16" }', "one bit"),
        ('"coil:0" = { signal = "valve.mode" }', "more values"),
        ('"input:0" = { signal = "batch.command" }', "needs a holding register"),
        ('"coil:0" = { signal = "batch.command", word = "strat" }', "start"),
        ('"input:0" = { signal = "a", invalid_raw = 70000 }', "does not fit"),
        ('"input:0" = { signal = "a", scale = 0 }', "zero"),
    ],
)
def test_check_refuses(points, words):
    with pytest.raises(ConfigError, match=words):
        served(points)
