"""What the commands say to the slips of a first day."""

import json

from edgectl.cli import options
from tests.helpers import edgectl
from tests.runtime.station import LEVEL


def test_read_shows_what_the_outputs_hold_with_or_without_the_daemon(station):
    assert json.loads(station.cli("read", "--json").stdout)["outputs"] == {"valve": 40, "spare": 41}
    assert station.rack.writes == []
    station.start()
    assert station.cli("read", "spare").stdout.split()[-2:] == ["spare", "41"]


def test_read_fails_for_a_wrong_output_register_and_spares_the_input_beside_it(station):
    station.edit("holding:20", "holding:32")
    station.edit('"holding:1"', '"holding:31"')
    result = station.cli("read", "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["outputs"]["spare"], found["quality"]["remote"]) == (1, None, "good")
    assert "holding:32" in result.stderr


def test_read_doubts_a_float_in_the_wrong_order(station):
    station.edit('"holding:1"', '"holding:2"\ntype = "float32"')
    station.rack.registers[2:4] = [0x0000, 0x429B]
    assert "type and order" in station.cli("read", "remote").stdout
    station.edit('"float32"', '"float32"\norder = "CDAB"')
    assert station.cli("read", "remote").stdout.split()[-5:-2] == ["remote", "77.5", "good"]


def test_read_says_why_an_input_is_bad(station):
    station.rack.registers[LEVEL] = 2500
    assert "2500" in station.cli("read", "level").stdout
    station.start()
    assert "2500" in station.cli("read", "level").stdout


def test_an_edit_that_is_not_in_force_yet_is_pointed_out(station):
    station.start()
    assert station.cli("status").stderr == ""
    station.edit("[0, 100]", "[0, 90]")
    for verb in ("status", "read"):
        assert "has changed" in station.cli(verb).stderr
    station.cli("reload")
    assert station.cli("read").stderr == ""


def test_a_working_copy_points_to_the_services_config(tmp_path, monkeypatch):
    installed, copy = tmp_path / "etc" / "pan1.toml", tmp_path / "pan1.toml"
    installed.parent.mkdir()
    installed.touch()
    copy.touch()
    monkeypatch.setattr(options, "SERVICE_CONFIGS", installed.parent)
    monkeypatch.setattr(options, "SERVICE_STATES", tmp_path / "lib")
    for verb in ("status", "safe"):
        for path in (copy, tmp_path / "pan1"):
            assert f"for the service, give {installed}" in edgectl(verb, path).output
        assert "for the service" not in edgectl(verb, installed).output


def test_export_writes_no_csv_under_a_workbooks_name(tmp_path):
    result = edgectl("export", tmp_path / "c.toml", "-o", tmp_path / "shift.xlsx")
    assert (result.exit_code, "shift.csv" in result.stderr) == (2, True)


def test_check_warns_of_a_limit_that_no_good_reading_crosses(station):
    station.append('[alarms.full]\nsignal = "level"\nlow = 5\nhigh = 95\n')
    assert station.cli("check").stderr == ""
    station.edit("high = 95", "high = 950")
    station.edit("level > 80", "remote > 800 or level > 800")
    result = station.cli("check")
    assert result.exit_code == 0
    assert [line.split(": ")[1] for line in result.stderr.splitlines()] == [
        "alarms.full.high",
        "interlocks.high_level.when",
    ]
