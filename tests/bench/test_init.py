import pytest

from edgectl.config.load import load_config
from edgectl.core.controller import Controller
from hil.catalog import find_scenarios, shipped_plants
from hil.folders import bench_folder
from hil.scenario.format import read_scenario
from tests.bench.lab import edgectl


@pytest.mark.parametrize("plant", shipped_plants())
def test_a_copy_stands_alone_in_shadow_and_on_simulated_devices(tmp_path, plant):
    assert edgectl("init", plant, tmp_path / "mine").exit_code == 0
    config = load_config(tmp_path / "mine" / f"{plant}.toml")
    Controller(config)
    assert {output.start for output in config.outputs.values()} == {"shadow"}
    assert not [name for name in config.source.files if name.startswith(("..", "/"))]
    simulated = ("127.0.0.1:", str(bench_folder(config.controller.name)))
    assert all(device.endpoint.place.startswith(simulated) for device in config.devices.values())
    copies = find_scenarios([str(tmp_path / "mine")])
    assert [path.name for path in copies] == [path.name for path in find_scenarios([plant])]
    assert all((path.parent / read_scenario(path).config).is_file() for path in copies)


def test_the_copied_scenarios_test_the_copy(tmp_path):
    edgectl("init", "sugar_pan", tmp_path)
    run = ("hil", "run", tmp_path / "scenarios/overfill.toml", "--no-files")
    assert edgectl(*run).exit_code == 0
    config = tmp_path / "sugar_pan.toml"
    config.write_text(config.read_text().replace('"volume > 52"', '"volume > 152"'))
    assert edgectl(*run).exit_code == 1


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "sugar_pan.toml").write_text("mine")
    done = edgectl("init", "sugar_pan", tmp_path)
    assert done.exit_code == 2 and "exists already" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_unknown_plant_gets_a_suggestion(tmp_path):
    done = edgectl("init", "sugarpan", tmp_path)
    assert done.exit_code == 2 and "did you mean 'sugar_pan'" in done.stderr
