"""The daemon's server, against mbpoll, pymodbus's client and bare sockets."""

import csv
import re
import socket
import struct
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from pymodbus.client import ModbusTcpClient

from edgectl.modbus_server.points import RegisterMap
from edgectl.runtime.daemon import Daemon
from tests.blocks.loops import block, pid, rig
from tests.helpers import eventually, free_port
from tests.hil.lab import mbpoll
from tests.modbus_server.maps import frame
from tests.runtime.station import VALVE, Station

SERVER = """
[modbus_server]
listen = "127.0.0.1:PORT"
writers = ["127.0.0.1"]
max_connections = 3
[modbus_server.points]
"input:0" = { signal = "level", type = "float32" }
"discrete:0" = { signal = "valve.in_control" }
"holding:0" = { signal = "wanted", type = "float32" }
"holding:2" = { signal = "valve.mode" }
"holding:3" = { signal = "valve", scale = 0.1 }
"""
READ, LEVEL = frame(bytes.fromhex("04 0000 0002")), frame(bytes.fromhex("04 04 41F00000"))


class Plant:
    """The daemon cycles on the test's thread, while a master works on another."""

    def __init__(self, station, stack):
        self.station, self.stack, self.port, self.events = station, stack, free_port(), []
        self.table = SERVER.replace("PORT", str(self.port))
        self.pool = stack.enter_context(ThreadPoolExecutor(1))

    def start(self):
        self.daemon = self.stack.enter_context(closing(Daemon(self.station.path, self.station.state_dir)))
        self.daemon.start()
        self.until(lambda: self.station.rack.registers[VALVE] == 60 and self.daemon.frame.cycle > 3)

    def until(self, condition):
        def turn():
            self.daemon.cycle()
            self.events += self.daemon.result.events
            self.daemon.rest()
            return condition()

        return eventually(turn)

    def do(self, job, *arguments, **options):
        future = self.pool.submit(job, *arguments, **options)
        self.until(future.done)
        return future.result()

    def reload(self):
        self.daemon.submit({"verb": "reload"}, "test", done := Future())
        self.until(done.done)
        assert done.result() == {"ok": True}

    def connect(self, source="127.0.0.1"):
        return self.stack.enter_context(socket.create_connection(("127.0.0.1", self.port), 20, (source, 0)))

    def ask(self, master, request=READ):
        master.sendall(request)
        try:
            return self.do(master.recv, 300)
        except ConnectionResetError:
            return b""

    def alarms(self):
        return {alarm["name"]: alarm["state"] for alarm in self.daemon.controller.alarms.summary()}


@pytest.fixture
def idle(tmp_path):
    with ExitStack() as stack:
        yield Plant(stack.enter_context(closing(Station(tmp_path))), stack)


@pytest.fixture
def plant(idle):
    idle.station.append(idle.table)
    idle.start()
    return idle


def test_mbpoll_reads_and_sets(plant, program):
    program("mbpoll")
    where = ("-p", plant.port, "-B", "127.0.0.1")
    assert plant.do(mbpoll, "-r", 0, "-t", "3:float", *where) == {0: 30}
    assert plant.do(mbpoll, "-r", 0, "-t", "1", *where) == {0: 1}
    plant.do(mbpoll, "-r", 0, "-t", "4:float", *where, 44)
    plant.until(lambda: plant.station.rack.registers[VALVE] == 44)
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        plant.do(mbpoll, "-r", 0, "-t", "4:float", *where, 101)
    assert "Illegal data value" in refusal.value.stderr
    records = [event.message for event in plant.events if event.kind == "command"]
    assert records[0] == "set wanted = 44, from modbus: 127.0.0.1"
    assert "outside its limits" in records[1]


def test_pymodbus_takes_a_valve_into_manual(plant):
    with ModbusTcpClient("127.0.0.1", port=plant.port, timeout=20) as client:
        assert plant.do(client.write_register, 3, 250).exception_code == 3
        assert not plant.do(client.write_register, 2, 1).isError()
        assert not plant.do(client.write_registers, 3, [250]).isError()
        plant.until(lambda: plant.daemon.controller.table.values[2] == 25)
        assert plant.do(client.read_holding_registers, 2, count=2, device_id=9).registers == [1, 250]
        assert plant.do(client.read_input_registers, 5).exception_code == 2
        server = plant.daemon.view.status()["modbus_server"]
        assert (server["masters"], server["requests"], server["exceptions"]) == (["127.0.0.1"], 5, 2)


def test_a_master_that_writes_auto_in_every_scan_is_still_known_after_a_restart(plant, monkeypatch):
    monkeypatch.setattr("edgectl.modbus_server.protocol.CERTAIN_REPEATS", 5)
    manual, auto = (frame(bytes.fromhex(f"06 0002 000{mode}")) for mode in (1, 2))
    master = plant.connect()
    assert {plant.ask(master, auto) for _ in range(6)} == {auto}
    plant.daemon.stop()
    plant.daemon.close()
    plant.start()
    plant.daemon.submit({"verb": "mode", "targets": {"valve": "safe"}}, "test", done := Future())
    plant.until(done.done)
    master = plant.connect()
    assert plant.ask(master, auto) == frame(bytes.fromhex("86 03"))
    assert plant.daemon.view.status()["outputs"]["valve"]["mode"] == "safe"
    assert [plant.ask(master, request) for request in (manual, auto)] == [manual, auto]


def test_only_a_writer_may_write_and_a_reload_keeps_connections(plant):
    manual = frame(bytes.fromhex("06 0002 0001"))
    writer, other = plant.connect(), plant.connect("127.0.0.2")
    assert [plant.ask(other, manual)[7:] for _ in range(3)] == [b"\x86\x01"] * 3
    plant.station.edit('writers = ["127.0.0.1"]', "")
    plant.station.edit(
        "[inputs.level]", '[inputs.first]\ndevice = "rio"\nregister = "holding:2"\n[inputs.level]'
    )
    plant.reload()
    assert plant.ask(writer, manual)[7:] == b"\x86\x01"
    assert plant.ask(writer) == plant.ask(other) == LEVEL
    assert len([event for event in plant.events if "127.0.0.2: it is not among" in event.message]) == 1


def test_a_reload_adds_and_removes_it_and_a_port_in_use_is_only_an_alarm(idle, monkeypatch):
    monkeypatch.setattr("edgectl.modbus_server.server.LISTEN_AGAIN_S", 0.05)
    idle.start()
    with socket.create_server(("127.0.0.1", idle.port)):
        idle.station.append(idle.table)
        idle.reload()
        idle.until(lambda: idle.alarms().get("system.modbus_server") == "active")
    idle.until(lambda: idle.alarms()["system.modbus_server"] == "cleared")
    master = idle.connect()
    assert idle.ask(master) == LEVEL
    idle.station.edit(idle.table, "")
    idle.reload()
    assert master.recv(1) == b""


def test_requests_in_pieces_and_in_a_row_are_answered_in_order(plant):
    master = plant.connect()
    write = frame(bytes.fromhex("10 0000 0002 04") + struct.pack(">f", 44))
    stream = READ + write + frame(bytes.fromhex("03 0000 0002")) + READ * 200
    master.sendall(stream[:5])
    plant.do(time.sleep, 0.02)
    master.sendall(stream[5:])
    expected = LEVEL + frame(write[7:12]) + frame(b"\x03\x04" + write[-4:]) + LEVEL * 200
    with master.makefile("rb") as replies:
        assert plant.do(replies.read, len(expected)) == expected
    assert plant.ask(master, b"GET / HTTP/1.1\r\n\r\n") == b""


def test_connections_are_bounded_but_readers_and_dead_ones_lock_no_writer_out(plant, monkeypatch):
    readers = [plant.connect("127.0.0.2") for _ in range(4)]
    assert [plant.ask(reader) for reader in readers] == [LEVEL] * 3 + [b""]
    writer = plant.connect()
    assert (plant.ask(writer), readers[0].recv(1)) == (LEVEL, b"")
    monkeypatch.setattr("edgectl.modbus_server.server.IDLE_AFTER_S", 0.0)
    assert (plant.ask(plant.connect("127.0.0.2")), readers[1].recv(1), plant.ask(writer)) == (
        LEVEL,
        b"",
        LEVEL,
    )


def test_the_rate_is_bounded_and_a_master_that_leaves_mid_write_does_no_harm(idle):
    idle.station.append(idle.table.replace("max_connections = 3", "max_rate = 100"))
    idle.start()
    with idle.connect() as leaver:
        leaver.sendall(frame(bytes.fromhex("06 0002 0003")))
    idle.until(lambda: idle.station.rack.registers[VALVE] == 5)
    master, began_s = idle.connect(), time.monotonic()
    master.sendall(READ * 2000)
    idle.do(time.sleep, 0.3)
    assert 0 < len(master.recv(100_000)) / len(LEVEL) <= 100 * (time.monotonic() - began_s + 0.6)


def test_check_prints_the_register_map(idle):
    assert idle.station.cli("check", "--register-map").exit_code == 2
    idle.station.append(idle.table)
    idle.station.edit('unit = "m3"', 'unit = "m3"\nlabel = "=1+1"')
    rows = {
        row["register"]: row
        for row in csv.DictReader(idle.station.cli("check", "--register-map").stdout.splitlines())
    }
    level = {"reference": "300001", "unit": "m3", "access": "read", "no_value": "NaN", "label": "'=1+1"}
    assert rows["input:0"].items() >= level.items()
    assert rows["holding:2"]["values"] == "0=shadow 1=manual 2=auto 3=safe"
    assert (rows["holding:3"]["access"], rows["holding:3"]["high"]) == ("read/write", "90.0")


def test_the_example_in_the_manual_is_sound():
    page = (Path(__file__).parents[2] / "docs/modbus-server.md").read_text("utf-8")
    batch = block("batch", "sequence", idle={"v": 0}, phases=[{"name": "fill", "until": "a > 90"}])
    text = pid("level_loop") + batch + re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[0]
    one = rig(text, inputs=["a", "purity"], feed_valve="level_loop")
    assert len(RegisterMap(one.config.modbus_server, one.controller).csv().splitlines()) == 9
