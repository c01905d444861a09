"""The files and commands of docs/adaptive-control.md."""

import csv
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import groupby
from pathlib import Path

import pytest

from edgectl.config.load import load_config
from edgectl.runtime.commands.client import request
from hil.catalog import find_plant
from hil.levels.lockstep import WireBench
from hil.scenario.daemon_driver import DaemonDriver
from tests.helpers import edgectl

PAGE = Path(__file__).parents[3] / "docs" / "adaptive-control.md"


def printed_by(line):
    program, *words = shlex.split(line)
    if program != "edgectl":
        return subprocess.check_output([program, *words], text=True)
    done = edgectl(*words)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.slow
def test_the_tutorial_leads_from_pid_to_predictive_control(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, configs = "", []
    for language, text in re.findall(r"```(toml|sh)\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if language == "toml":
            with Path(text.partition("\n")[0].split()[-1]).open("a", encoding="utf-8") as file:
                file.write(text)
        else:
            printed += "".join(map(printed_by, text.replace("\\\n", "").splitlines()))
        if Path("mixer.toml").exists() and (config := Path("mixer.toml").read_text("utf-8")) not in configs:
            configs.append(config)
    assert 'action = "reverse"' in printed
    assert "Step responses" in (tmp_path / "mixer.html").read_text("utf-8")
    assert re.findall(r"^PASS \w+/(\w+)", printed, re.MULTILINE) == ["plant_test", "shadow", "auto"]
    follow_in_a_running_daemon(tmp_path, *configs)


def follow_in_a_running_daemon(folder, conventional, advised, predictive):
    """As on a real plant, where the block is added and switched on by reloads."""
    path = folder / "mixer.toml"
    path.write_text(conventional, "utf-8")
    config = load_config(path, {"outputs.hot.start": "auto", "outputs.cold.start": "auto"})
    with WireBench(find_plant("tank.toml", folder)(), config) as bench:
        daemon = DaemonDriver(bench)
        for text in (advised, predictive):
            daemon.run_for("10s")
            path.write_text(text, "utf-8")
            with ThreadPoolExecutor(1) as pool:
                answer = pool.submit(request, daemon.state_dir, {"verb": "reload"})
                while not wait([answer], 0.5).done:
                    daemon.step()
            assert answer.result()["ok"], answer.result()
            daemon.run_for("90s", always="abs(demand.hot - 40) < 2 and abs(demand.cold - 40) < 2")
        daemon.set("hot_loop.setpoint", 54)
        daemon.run_for("3min")
        assert bench.plant.truth.array == pytest.approx([54, 50], abs=0.3)
        assert not daemon.status()["alarms"]
        assert daemon.terminate() == 0
        printed_by(f"edgectl replay mixer.toml --state-dir {daemon.state_dir}")
        printed_by(f"edgectl export mixer.toml --state-dir {daemon.state_dir} --signals mpc -o states.csv")
    rows = csv.DictReader((folder / "states.csv").read_text("utf-8").splitlines())
    assert [state for state, _ in groupby(float(row["mpc"]) for row in rows if row["mpc"])] == [1, 2, 3]
