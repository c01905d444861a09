"""The shipped scenarios and the examples pass, and fail when the controller is wrong."""

import subprocess
import sys

import pytest

from hil.catalog import find_scenarios, shipped_plants
from hil.scenario.format import read_scenario
from hil.scenario.runner import ScenarioRun
from hil.sim.faults import FAULTS
from tests.hil.lab import EXAMPLES

SHIPPED = find_scenarios()
# The FMU must be built first, and test_fmu.py runs its scenarios.
WORKED = sorted(set(EXAMPLES.glob("*/scenarios/*.toml")) - set(EXAMPLES.glob("fmu_plant/*/*")))


def name_of(path):
    return f"{path.parents[1].name}/{path.stem}"


def failures(name, overrides):
    outcome = ScenarioRun(*find_scenarios([name]), overrides=overrides).run()
    return [verdict.title for verdict in outcome.verdicts if verdict.result == "fail"]


@pytest.mark.filterwarnings("ignore:PARTIAL")
@pytest.mark.parametrize("path", SHIPPED + WORKED, ids=name_of)
def test_it_passes(scenario, path):
    assert scenario(path).passed


def test_they_cover_every_plant_and_every_fault():
    scenarios = [read_scenario(path) for path in SHIPPED]
    events = [event for scenario in scenarios for event in scenario.events]
    assert len(scenarios) >= 25
    assert {scenario.plant for scenario in scenarios} == set(shipped_plants())
    assert {event.fault for event in events} >= set(FAULTS)
    assert {event.action for event in events if event.fault == "watchdog"} == {"off", "safe", "latched"}
    disturbed = {name for event in events for name in event.disturbance}
    assert disturbed >= {"steam_supply_kpa", "air_leak_kpa", "syrup_brix"}


def test_a_mistuned_loop_fails():
    mistuned = {"blocks.steam_loop.gain": 3.0, "blocks.steam_loop.integral_time": "10s"}
    assert "the steam pressure settles" in failures("sugar_pan/steam_valve_slow", mistuned)


def test_a_missing_interlock_fails():
    assert "the pan does not overflow" in failures("sugar_pan/overfill", {"interlocks.pan_full": None})


def test_a_seed_repeats_a_run_exactly():
    (path,) = find_scenarios(["sugar_pan/noisy_bus"])
    first, again, other = (ScenarioRun(path, seed=seed).run().recording for seed in (5, 5, 6))
    assert first["tank_brix"].tobytes() == again["tank_brix"].tobytes() != other["tank_brix"].tobytes()
    assert first.events == again.events


@pytest.mark.slow
def test_the_python_tests_of_the_example_pass_outside_this_project(tmp_path):
    (tmp_path / "pytest.ini").touch()
    command = [sys.executable, "-m", "pytest", "-c", tmp_path / "pytest.ini", "-p", "no:cacheprovider"]
    done = subprocess.run([*command, EXAMPLES / "python_plant"], cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout
