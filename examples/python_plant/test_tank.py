"""Bench tests in Python. `bench`, `plant`, `devices`, `daemon` and `scenario` come with edgectl."""

import pytest

pytestmark = pytest.mark.plant("tank.py:Tank", seed=3)


def test_a_lost_sensor_shuts_the_inlet(bench):
    bench.run_for("30s")
    bench.inject(fault="dropout", sensor="level")
    bench.wait_until('mode.inlet == "safe"', within="5s")
    assert bench["demand.inlet"] == 0


def test_the_real_daemon_shuts_the_inlet_when_it_is_stopped(plant, daemon):
    daemon.run_for("10s")
    assert daemon.status()["outputs"]["inlet"]["mode"] == "auto"
    assert plant.demand["inlet"] > 30
    assert daemon.terminate() == 0
    assert plant.demand["inlet"] == 0


def test_a_scenario_file(scenario):
    scenario("scenarios/overfill.toml")
