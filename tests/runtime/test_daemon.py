import json
import os
import signal
import socket
import stat
import subprocess
import time
from contextlib import closing, suppress

import pytest

from edgectl.journal.reader import Reader
from edgectl.runtime.commands.client import request
from edgectl.runtime.state.checkpoints import read_checkpoints
from tests.helpers import eventually, free_port
from tests.runtime.station import LEVEL, REMOTE, SPARE, VALVE, ForkedStation


@pytest.fixture
def station(tmp_path):
    with closing(ForkedStation(tmp_path)) as made:
        yield made


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_writes_safe_to_armed_outputs_only(station, number):
    station.start()
    station.reaches(VALVE, 60)
    assert station.stop(number) == 0
    assert station.rack.written(VALVE)[-1] == 5
    assert station.rack.written(SPARE) == []
    assert station.log()[-1]["event"] == f"{number.name}; wrote safe to valve"
    assert station.cli("replay").exit_code == 0


def test_the_operators_commands(station):
    station.start()
    assert stat.S_IMODE((station.state_dir / "control.sock").stat().st_mode) == 0o660
    assert station.cli("set", "wanted", "70").exit_code == 0
    station.reaches(VALVE, 70)
    refused = station.cli("set", "wanted", "-5")
    assert (refused.exit_code, "outside its limits" in refused.stderr) == (1, True)
    assert "did you mean 'wanted'" in station.cli("set", "wantde", "5").stderr
    assert "in shadow" in station.cli("mode", "spare", "safe").stderr

    assert station.cli("mode", "spare", "manual").exit_code == 0
    assert eventually(lambda: station.rack.written(SPARE)) == [41]
    station.cli("set", "spare", "12")
    station.reaches(SPARE, 12)

    station.rack.registers[LEVEL] = 90
    station.reaches(VALVE, 5)
    assert station.cli("mode", "valve", "auto").exit_code == 1
    shown = station.cli("status", "--signals").stdout
    assert "tripped" in shown and "high_level" in shown and "valve.proposed" in shown
    station.rack.registers[LEVEL] = 30
    assert station.cli("ack").exit_code == 0
    assert station.cli("shelve", "high_level", "1h").exit_code == 0
    assert (station.output()["mode"], station.alarms()["high_level"]["state"]) == ("safe", "shelved")
    assert station.cli("mode", "valve", "auto").exit_code == 0
    station.reaches(VALVE, 70)
    assert any(f"(process {os.getpid()})" in line["event"] for line in station.log())

    for message in (
        {"verb": "set", "targets": [1]},
        {"verb": []},
        {"verb": "set", "targets": {"wanted": {}}},
    ):
        assert request(station.state_dir, message)["ok"] is False
    assert json.loads(station.cli("status", "--json").stdout)["state"] == "online"


def test_one_writer(station, tmp_path):
    station.start()
    assert station.cli("safe").exit_code == 1
    assert station.cli("safe", "--state-dir", str(tmp_path / "other")).exit_code == 1
    other = subprocess.run(
        ["edgectl", "run", station.path, "--state-dir", tmp_path / "other"], capture_output=True
    )
    assert (other.returncode, b"already running" in other.stderr) == (1, True)
    assert 5 not in station.rack.written(VALVE)


def test_after_a_kill_safe_needs_no_config_and_auto_resumes(station):
    station.edit('start = "auto"', 'start = "auto"\nmax_rate = 100')
    station.start()
    station.cli("set", "wanted", "70")
    station.kill()
    text = station.path.read_text()
    station.path.write_text("[broken")
    assert json.loads(station.cli("safe", "--json").stdout) == {
        "written": {"valve": 5},
        "skipped": {"spare": "it is in shadow"},
        "failed": {},
        "unconfirmed": [],
    }
    assert station.cli("status").exit_code == 1
    station.path.write_text(text)
    station.rack.writes.clear()
    station.start()
    station.reaches(VALVE, 70)
    assert station.rack.written(VALVE)[0] <= 9
    assert station.status()["run"] == 2


def test_a_long_downtime_starts_tripped_and_manual_adopts_the_valve(station):
    station.edit('cycle = "20ms"', 'cycle = "20ms"\nresume_within = "10ms"')
    station.start()
    station.cli("mode", "spare", "manual")
    station.stop()
    station.rack.registers[SPARE] = 33
    station.rack.writes.clear()
    station.start()
    assert "resume_within" in station.output()["trip"]
    assert eventually(lambda: station.rack.written(SPARE)) == [33]
    assert set(station.rack.written(VALVE)) == {5}


def test_an_armed_output_cannot_move_house_at_a_restart(station):
    station.start()
    station.stop()
    station.edit("holding:10", "holding:11")
    assert "valve is armed" in station.cli("check").stderr
    refused = subprocess.run(["edgectl", "run", station.path], capture_output=True, text=True)
    assert (refused.returncode, "from holding:10 to holding:11" in refused.stderr) == (2, True)
    assert station.rack.written(11) == []


def test_a_damaged_state_file_is_set_aside_and_nothing_is_armed(station):
    station.start()
    station.stop()
    path = station.state_dir / "state.json"
    path.write_text(path.read_text().replace('"safe": 5', '"safe": 6'))
    station.rack.registers[VALVE] = 40
    assert (station.cli("safe").exit_code, station.rack.registers[VALVE]) == (2, 5)
    station.rack.writes.clear()
    station.start()
    assert "damaged" in station.alarms()["system.recovery"]["message"]
    assert (station.status()["run"], station.rack.writes) == (2, [])
    assert len(list(station.state_dir.glob("state.json.damaged-*"))) == 1
    station.stop()
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    assert "newer edgectl" in station.cli("safe").stderr


def test_arming_is_refused_while_the_state_cannot_be_saved_but_trips_go_on(station):
    station.start()
    station.cli("set", "wanted", "61")
    spare_file = station.state_dir / ".state.json.spare"
    spare_file.unlink()
    spare_file.mkdir()
    assert "cannot be armed" in station.cli("mode", "spare", "auto").stderr
    eventually(lambda: station.output("spare")["mode"] == "shadow" and "system.state" in station.alarms())
    station.rack.registers[LEVEL] = 90
    station.reaches(VALVE, 5)
    assert station.rack.written(SPARE) == []
    spare_file.rmdir()
    eventually(lambda: station.alarms()["system.state"]["state"] == "cleared")
    assert station.cli("mode", "spare", "auto").exit_code == 0


def test_without_its_permit_nothing_is_written(station):
    station.edit('start = "auto"', 'start = "auto"\npermit = "remote"')
    station.start()
    station.cycles(5)
    assert station.rack.writes == []
    station.rack.registers[REMOTE] = 1
    station.reaches(VALVE, 60)
    station.kill()
    assert "valve = 5" in station.cli("safe").stdout


def test_reload_is_all_or_nothing(station):
    station.start()
    station.cli("set", "wanted", "70")
    station.append('[inputs.extra]\ndevice = "rio"\nregister = "holding:2"\n')
    assert station.cli("reload").exit_code == 0
    station.cycles(3)
    assert set(station.rack.written(VALVE)) == {60, 70}
    assert "extra" in request(station.state_dir, {"verb": "read"})["values"]

    station.edit("value = 60", "value = 55")
    for old, new, why in [
        ("holding:10", "holding:11", "cannot change its register"),
        ("safe = 5", "safe = 5\nscale = 0.1", "cannot change its scale"),
        ('source = "wanted"', 'source = "nothing"', "no signal is named"),
        (station.name, "other", "only at a restart"),
    ]:
        station.edit(old, new)
        refused = station.cli("reload")
        assert (refused.exit_code, why in refused.stderr) == (2, True)
        station.edit(new, old)
    assert station.rack.registers[VALVE] == 70

    station.edit("20ms", "30ms")
    station.edit("safe = 5", "safe = 3")
    station.process.send_signal(signal.SIGHUP)
    station.reaches(VALVE, 55)
    assert "trip" not in station.alarms()
    assert station.stop() == 0
    assert station.rack.registers[VALVE] == 3
    assert station.cli("replay").exit_code == 0


def test_reordering_outputs_beside_one_without_its_permit_leaves_the_other_guarded(station):
    station.edit("safe = 7", 'safe = 7\nstart = "auto"\npermit = "remote"')
    station.start()
    head, valve, rest = station.path.read_text().split("[outputs.")
    station.path.write_text("[outputs.".join([head, rest, valve]))
    assert station.cli("reload").exit_code == 0
    station.rack.registers[LEVEL] = 90
    station.reaches(VALVE, 5)


def test_an_internal_error_writes_safe(station, tmp_path):
    (tmp_path / "fatal.py").write_text(
        "from edgectl.core.block import Block\n"
        "class Fatal(Block):\n"
        "    def __init__(self, settings, wiring):\n"
        "        self.table, self.level = wiring.table, wiring.reads('', 'level')\n"
        "    def step(self, tick):\n"
        "        if self.table.values[self.level] == 13:\n"
        "            self.table.feedback = None\n"
    )
    station.append('[blocks.fatal]\nkind = "fatal.py:Fatal"\n')
    station.start()
    station.rack.registers[LEVEL] = 13
    assert station.process.wait(30) == 1
    assert station.rack.written(VALVE)[-1] == 5


def test_systemd_hears_of_readiness_and_finished_cycles(station, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{station.name}")
        manager.settimeout(30)
        station.edit('"20ms"', '"100ms"')
        station.start(env={**os.environ, "NOTIFY_SOCKET": f"@{station.name}", "WATCHDOG_USEC": "200000"})
        assert [manager.recv(99) for _ in range(3)] == [b"WATCHDOG_USEC=300000", b"READY=1", b"WATCHDOG=1"]


def test_a_log_that_nobody_reads_does_not_stop_control(station):
    read_end, write_end = os.pipe2(os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(write_end, b"x" * 4096)
    os.set_blocking(write_end, True)
    station.start(stderr=write_end)
    station.cli("set", "wanted", "70")
    station.reaches(VALVE, 70)
    station.process.terminate()
    station.reaches(VALVE, 5)
    os.close(read_end)
    os.close(write_end)


def test_safe_tries_every_device_and_says_which_failed(station):
    station.append(
        f'[devices.gone]\nurl = "modbus+tcp://127.0.0.1:{free_port()}"\n'
        '[outputs.lost]\ndevice = "gone"\nregister = "coil:0"\nsource = "remote"\nsafe = 0\nstart = "auto"\n'
    )
    station.start()
    eventually(lambda: "device.gone" in station.alarms())
    station.kill()
    result = station.cli("safe")
    assert (result.exit_code, "FAILED   lost" in result.stdout, station.rack.registers[VALVE]) == (1, True, 5)


def test_status_says_whether_real_time_settings_took(station):
    station.edit('cycle = "20ms"', 'cycle = "20ms"\npriority = 7\ncpus = [4095]')
    station.start()
    realtime = station.status()["realtime"]
    assert realtime["cpus"]["took"] is False
    eventually(lambda: "controller.cpus did not take" in station.log_path.read_text())
    priorities = []
    for thread in os.scandir(f"/proc/{station.process.pid}/task"):
        with suppress(ProcessLookupError):  # The thread that answered `status` may be ending.
            priorities.append(os.sched_getparam(int(thread.name)).sched_priority)
    # The loop, then the journal's, the state file's, the checkpoints' and the log's threads.
    assert sorted(filter(None, priorities)) == ([1, 1, 1, 1, 7] if realtime["priority"]["took"] else [])


def test_waiting_for_a_long_cycle_is_not_downtime(station):
    station.edit('"20ms"', '"1h"')
    station.start(cycles=1)
    # Downtime counts from the last checkpoint. Asking the daemon anything now would wake it.
    eventually((station.state_dir / "recent.checkpoint").exists, within_s=30)
    station.kill()
    assert read_checkpoints(station.state_dir)[0][-1]["running_s"] >= 1


def test_a_reload_that_changes_the_cycle_loses_no_time(station):
    station.edit('"20ms"', '"1h"')
    station.start(cycles=1)
    time.sleep(0.3)
    station.edit('"1h"', '"30min"')
    assert station.cli("reload").exit_code == 0
    assert request(station.state_dir, {"verb": "signals"})["values"]["level"] == 30
    station.edit('"30min"', '"20ms"')
    assert station.cli("reload").exit_code == 0
    station.cycles(2)
    station.stop()
    first, second = Reader(station.state_dir).chunks()
    assert second.time_s[0] - first.time_s[0] > 0.3
    assert station.cli("replay").exit_code == 0


def test_a_reload_says_if_safe_would_still_go_by_the_old_config(station):
    station.start()
    spare_file = station.state_dir / ".state.json.spare"
    spare_file.unlink()
    spare_file.mkdir()
    station.edit("safe = 5", "safe = 3")
    assert "state.json cannot be written" in station.cli("reload").stderr


def test_a_block_that_exits_fails_only_that_reload(station, tmp_path):
    (tmp_path / "quitter.py").write_text(
        "from edgectl.core.block import Block\n"
        "class Quitter(Block):\n"
        "    def __init__(self, settings, wiring):\n"
        "        raise SystemExit('no licence')\n"
    )
    station.start()
    station.append('[blocks.quitter]\nkind = "quitter.py:Quitter"\n')
    assert "no licence" in station.cli("reload").stderr
    (tmp_path / "quitter.py").write_text("raise SystemExit('no licence')")
    assert "blocks.quitter.kind" in station.cli("check").stderr
    station.edit('[blocks.quitter]\nkind = "quitter.py:Quitter"\n', "")
    assert station.cli("reload").exit_code == 0


def test_lines_for_systemds_journal_carry_their_level(station):
    station.log_path.touch()
    log = station.log_path.stat()
    environment = {**os.environ, "JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}"}
    station.rack.registers[LEVEL] = 90
    station.start(env=environment)
    station.stop()
    station.edit("safe = 5", "safe = 5\nsave = 5")
    with station.log_path.open("ab") as stream:
        subprocess.run(["edgectl", "run", station.path], stderr=stream, env=environment)
    lines = station.log_path.read_text().splitlines()
    for words, level in [("first start", "<6>"), ("tripped", "<4>"), ("unknown key", "<3>")]:
        assert {line[:3] for line in lines if words in line} == {level}
    # A child that inherits the variable, but writes somewhere else, stays plain.
    piped = subprocess.run(["edgectl", "run", station.path], capture_output=True, env=environment)
    assert piped.stderr.startswith(b"edgectl: ")
