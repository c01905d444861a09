"""The real daemon in its own process, over sockets and ptys."""

import csv

import pytest

from edgectl.config.load import load_config
from edgectl.errors import EdgectlError
from hil.catalog import find_scenarios
from hil.levels.lockstep import WireBench
from hil.scenario.daemon_driver import DaemonDriver
from hil.scenario.results import lines_of
from hil.scenario.runner import ScenarioRun
from tests.helpers import edgectl, free_port
from tests.hil.lab import TANK

pytestmark = pytest.mark.slow

REPRESENTATIVE = ("adapter_unplugged", "broker_outage", "half_open_socket")


@pytest.mark.timeout(600)
@pytest.mark.plant("sugar_pan")
def test_a_whole_strike_with_mosquitto(plant, mosquitto, tmp_path):
    bench = WireBench(plant, load_config(plant.config_path()))
    bench.broker_url, bench.needs = mosquitto.url, {"broker"}
    with bench:
        daemon = DaemonDriver(bench)
        daemon.wait_until('strike.state == "complete"', within="6h")
        daemon.wait_until("broker.missing == 0", within="1min")
        assert daemon["broker.rows"] == bench.process.cycle
        assert all(device["ok"] for device in daemon.status()["devices"].values())
        assert daemon.terminate() == 0
        edgectl("export", plant.config_path(), "--state-dir", daemon.state_dir, "-o", tmp_path / "strike.csv")
    (strike,) = plant.strikes
    assert 92 < strike.brix < 93 and 44 < strike.volume_m3 < 50 and strike.false_grain_percent < 1
    assert not [event for event in daemon.events if event.message.startswith("tripped")]
    assert plant.demand["syrup_valve"] == 0
    with (tmp_path / "strike.csv").open(encoding="utf-8-sig") as file:
        assert max(float(row["volume"] or 0) for row in csv.DictReader(file)) > 47


@pytest.mark.parametrize("name", REPRESENTATIVE)
def test_a_scenario_over_the_wire(name):
    outcome = ScenarioRun(*find_scenarios([f"sugar_pan/{name}"]), WireBench).run()
    assert {verdict.result for verdict in outcome.verdicts} == {"pass"}, "\n".join(lines_of(outcome))


@pytest.fixture
def elsewhere(request):
    """Overrides that try twice to send the daemon to a port where nothing listens."""
    url = f"modbus+tcp://127.0.0.1:{free_port()}"
    overrides = {"devices.rio.url": url, "devices.rio": {"url": url, "heartbeat": "holding:110"}}
    request.node.add_marker(pytest.mark.plant(TANK, overrides=overrides))


def test_a_kill_ends_safe_and_a_quick_restart_resumes(elsewhere, daemon, plant):
    daemon.run_for("20s")
    assert daemon["good(level)"], "the bench's own devices win over any override"
    daemon.set("level_loop.setpoint", 2.2)
    daemon.inject(fault="controller_kill", for_="5s")
    assert plant.demand["inlet"] == 0
    daemon.wait_until('mode.inlet == "auto" and demand.inlet > 50', within="1min")
    assert daemon["level_loop.setpoint"] == 2.2
    assert daemon.status()["run"] == 2

    daemon.bench.daemon.kill()
    with pytest.raises(EdgectlError, match="the daemon has stopped"):
        daemon.step()


LINGERING = """
import os, sys, time
from edgectl.blocks.setting import BLOCK

if "stepped_daemon" in sys.argv[0]:
    os.close(int(sys.argv[1]))
    time.sleep(0.2)
    print("its last words", flush=True)
    os._exit(1)
"""


@pytest.mark.plant(TANK)
def test_a_daemon_that_hangs_up_before_it_ends_is_quoted(plant, tmp_path):
    (tmp_path / "lingering.py").write_text(LINGERING)
    block = {"kind": f"{tmp_path}/lingering.py:BLOCK", "value": 1}
    bench = WireBench(plant, load_config(plant.config_path(), {"blocks.lingering": block}))
    with pytest.raises(EdgectlError, match="its last words"), bench:
        pass
