"""Transfer functions against their closed forms, and a recording played back."""

from math import exp, isnan

import pytest

from edgectl.errors import InputError
from hil.catalog import find_plant
from hil.instruments import Process


def step_response(folder, response, seconds, variable=""):
    text = f'[valves.u]\n[variables.y]\ninitial = 5\n{variable}\nresponses = [{{ to = "u", {response} }}]'
    (folder / "plant.toml").write_text(text)
    process = Process(find_plant("plant.toml", folder)(), ["y"], 0.5)
    process.plant.demand["u"] = 1.0
    for _ in range(2 * seconds):
        process.step()
    return process.plant.truth["y"] - 5


@pytest.mark.parametrize(
    ("response", "at_12_s"),
    [
        ('gain = 2, lags = ["10s"], dead_time = "2s"', 2 * (1 - exp(-1))),
        ('gain = 2, lags = ["10s"], dead_time = "12s"', 0),
        ('gain = 1, lags = ["6s", "6s"]', 1 - 3 * exp(-2)),
        ('gain = 1, lags = ["12s"], lead = "6s"', 1 - 0.5 * exp(-1)),
        ('gain = 1, lags = ["12s"], lead = "6s", inverse = true', 1 - 1.5 * exp(-1)),
        ('gain = 0.5, integrating = true, lags = ["4s"]', 0.5 * (12 - 4 * (1 - exp(-3)))),
        ('gain = 3, lags = ["1ms"]', 3),
    ],
)
def test_a_transfer_function(tmp_path, response, at_12_s):
    assert step_response(tmp_path, response, 12) == pytest.approx(at_12_s, abs=1e-9)


def test_a_variable_stops_at_its_limit(tmp_path):
    assert step_response(tmp_path, "gain = 1, integrating = true", 12, "limits = [0, 8]") == 3


def test_a_bad_transfer_function_is_refused_by_key(tmp_path):
    with pytest.raises(InputError, match=r"variables.y.responses.0.lead: needs a lag"):
        step_response(tmp_path, 'gain = 1, lead = "2s"', 1)


def test_a_recording_holds_each_row_and_drops_out_in_a_gap(tmp_path):
    rows = [(0, 1), (1, 2), (2, ""), (3, 4), (4, 5), (5, 6), (30, 7), (31, 8)]
    (tmp_path / "log.csv").write_text(
        "time,flow\n" + "".join(f"2024-01-01 06:00:{s:02},{x}\n" for s, x in rows)
    )
    process = Process(find_plant("log.csv", tmp_path)(), ["flow"], 0.5)
    seen = []
    while not process.plant.finished:
        seen.append(None if isnan(process.readings[0]) else process.readings[0])
        process.step()
    assert seen[:8] == [1, 1, 2, 2, None, None, 4, 4]
    assert seen[40:] == [None] * 20 + [7, 7, 8, 8]


def test_a_package_adds_a_plant_by_name(tmp_path, monkeypatch):
    (tmp_path / "works_plants.py").write_text("from hil.plant import Plant\nclass Still(Plant): pass")
    (about := tmp_path / "works-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: works\nVersion: 1")
    (about / "entry_points.txt").write_text("[edgectl.plants]\nstill = works_plants:Still")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_plant("still").__name__ == "Still"
