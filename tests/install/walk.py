"""A new user's first hour, in a clean venv outside the checkout: a plain install, then each extra alone.

`make check-install` runs it. As root it runs the commands as `nobody`, who must be able to read the Python.
"""

import argparse
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from xlsxwriter import Workbook

from tests.helpers import eventually
from tests.stored.make import DYNAMICS, REGRESSION, history_lines
from tests.telemetry.broker import Listener, Mosquitto

ROOT = Path(__file__).parents[2]
USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
PLANTS = ("sugar_pan", "drum_dryer", "leaf_conditioning", "aluminium_cell", "lumber_kiln")
NOT_FOR_THE_DAEMON = ("scipy", "pandas", "sklearn", "matplotlib", "onnx", "starlette", "amqtt")
TANK = "examples/python_plant"


class Venv:
    """pip makes the plain install, as it does for users. uv can also remove what an extra does not need."""

    def __init__(self, folder, python, from_git, lowest):
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.python, self.pins = folder / "venv/bin/python", folder / "pins.txt"
        self.packages = next(folder.glob("venv/lib/*/site-packages"))
        self.pins.touch()
        if lowest:
            extras = [f"--extra={extra}" for extra in EXTRAS]
            self._uv(
                "compile", ROOT / "pyproject.toml", "--resolution=lowest-direct", *extras, "-o", self.pins
            )
        if not from_git:
            self._pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
        self.source = f"git+{ROOT.as_uri()}" if from_git else next(folder.glob("*.whl")).as_uri()
        self._pip("install", "--no-compile", "--constraint", self.pins, self.source)
        assert not [name for name in NOT_FOR_THE_DAEMON if (self.packages / name).exists()]
        assert list(folder.glob("venv/**/edgectl@.service"))

    def keep_only(self, extra):
        self._uv("install", "--exact", "--constraint", self.pins, f"edgectl[{extra}] @ {self.source}")

    def _pip(self, *words):
        subprocess.run(
            [self.python, "-m", "pip", "--quiet", "--disable-pip-version-check", *words], check=True
        )

    def _uv(self, *words):
        subprocess.run([sys.executable, "-m", "uv", "pip", *words, "--quiet", "-p", self.python], check=True)


class Shell:
    def __init__(self, folder):
        self.home = folder / "home"
        shutil.copytree(ROOT / "examples", self.home / "examples")
        shutil.copytree(ROOT / "tests/stored/0.2.0/plant", self.home / "stored")
        folder.chmod(0o755)
        for path in (self.home, *self.home.rglob("*")):
            path.chmod(0o777)
        environment = {"HOME": str(self.home), "PATH": f"{folder}/venv/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        # Walks that run side by side must not meet. Only the modules that are used get compiled.
        environment |= {"TMPDIR": str(self.home), "PYTHONPYCACHEPREFIX": str(self.home / "bytecode")}
        self.options = {"cwd": self.home, "env": environment, "text": True, **USER}

    def run(self, line, status=0, typed=""):
        print(line, flush=True)
        # With no terminal, a password is read from the input.
        options = {"input": typed, "start_new_session": True, **self.options}
        done = subprocess.run(line.split(), capture_output=True, timeout=900, **options)
        said = done.stdout + done.stderr
        assert status is None or done.returncode == status, said
        assert "Traceback" not in said, said
        return said

    @contextmanager
    def running(self, line):
        print(line, flush=True)
        with subprocess.Popen(line.split(), stdout=subprocess.PIPE, **self.options) as process:
            try:
                yield process
            finally:
                process.terminate()

    def has_figures(self, page):
        return "<svg" in (self.home / page).read_text()


def ready_made_config(bench):
    """Renamed, since a name runs once on a machine and walks may run side by side."""
    served = json.loads(bench.stdout.readline())
    path, name = Path(served["config"]), served["name"]
    path.write_text(path.read_text().replace(f'name = "{name}"', f'name = "{name}-{os.getpid()}"', 1))
    return path


def plain(shell, scenarios):
    assert re.fullmatch(r"edgectl \S+\n", shell.run("edgectl --version"))
    assert "/venv/bin/edgectl run /etc/edgectl/%i.toml" in shell.run("edgectl unit")
    assert "'demo' extra" in shell.run("edgectl demo --duration 2s")
    for plant in PLANTS:
        shell.run(f"edgectl init {plant} {plant}")
        shell.run(f"edgectl check {plant}/{plant}.toml")
    shell.run(f"edgectl hil run {scenarios}")
    with shell.running("edgectl hil serve sugar_pan --free-ports --json") as bench:
        config = ready_made_config(bench)
        with shell.running(f"edgectl run {config}") as daemon:
            while not re.search(
                r"\n  brix +\S+ +good", shell.run(f"edgectl status {config} --signals", None)
            ):
                assert daemon.poll() is None
                time.sleep(2)
            daemon.terminate()
            assert daemon.wait(30) == 0
        shell.run(f"edgectl export {config} -o history.csv")
        shell.run(f"edgectl replay {config}")
    for line, extra in [("inspect history.csv", "train"), ("console --broker unused", "console")]:
        said = shell.run(f"edgectl {line}", 2)
        assert f"'{extra}' extra" in said and said.count("\n") == 1, said


def report(shell):
    shell.run("edgectl report stored/plant.toml --state-dir stored/state -o report.html")
    assert shell.has_figures("report.html")


def train(shell):
    with Workbook(shell.home / "plant.xlsx", {"strings_to_numbers": True}) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate(csv.reader(history_lines())):
            sheet.write_row(number, 0, row)
    shell.run(f"edgectl train auto plant.xlsx {REGRESSION} -o auto.onnx")
    shell.run(f"edgectl train dynamics plant.xlsx {DYNAMICS} --control-period 2s -o dynamics.npz")
    assert shell.has_figures("auto.html") and shell.has_figures("dynamics.html")
    shell.run("edgectl predict auto.onnx stored/rows.csv -o predicted.csv")
    shell.run("edgectl hil campaign sugar_pan --tune conventional --trials 1 --runs 1 --workers 1")


@contextmanager
def publishing_tank(shell, mqtt_keys=""):
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    with closing(Mosquitto(program or sys.exit("this needs mosquitto"), shell.home)) as broker:
        serve = f"edgectl hil serve {TANK}/tank.py --broker {broker.url} --free-ports --json"
        with closing(Listener(broker.port)) as listener, shell.running(serve) as bench:
            config = ready_made_config(bench)
            config.write_text(config.read_text().replace("[mqtt]\n", f"[mqtt]\n{mqtt_keys}\n"))
            with shell.running(f"edgectl run {config}"):
                yield broker, listener


def see_the_tank(process):
    """On the console whose address this process prints."""
    url = next(found for line in process.stdout if (found := re.search(r"http://127.0.0.1:\d+", line)))[0]

    def page(path):
        return build_opener(ProxyHandler({})).open(url + path, timeout=60).read().decode()

    assert "<script" in page("/")
    eventually(lambda: "tank" in page("/api/controllers") and "tank" in page("/metrics"))


def console(shell):
    assert "can log in" in shell.run("edgectl operator operators Ada", typed="a long password\n" * 2)
    with (
        publishing_tank(shell) as (broker, _),
        shell.running(f"edgectl console --broker {broker.url} --port 0 --operators operators") as process,
    ):
        see_the_tank(process)


def demo(shell):
    with shell.running(f"edgectl demo {TANK}/tank.py --speed 5") as process:
        see_the_tank(process)
        process.terminate()
        assert process.wait(60) == 0


def sparkplug(shell):
    with publishing_tank(shell, 'sparkplug.group = "mill"') as (_, listener):
        eventually(lambda: any("/NDATA/" in one.topic for one in listener.messages))
        assert any("/NBIRTH/" in one.topic and b"level" in one.payload for one in listener.messages)


def opcua(shell):
    shell.run("edgectl certificate")
    shell.run(f"edgectl hil run {TANK}/scenarios/overfill.toml --opcua --no-files")


def fmu(shell):
    shell.run("python examples/fmu_plant/build.py 3")
    shell.run("edgectl hil run examples/fmu_plant/scenarios --no-files")


EXTRAS = {walk.__name__: walk for walk in (report, train, console, demo, sparkplug, opcua, fmu)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", default=sys.executable)
    parser.add_argument("--git", action="store_true", help="install the last commit by URL, not a wheel")
    parser.add_argument("--lowest", action="store_true", help="take the lowest versions that are allowed")
    chosen = parser.parse_args()
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(EXTRAS) == set(declared) - {"test", "all"}, "each extra needs its walk"
    with tempfile.TemporaryDirectory() as name:
        venv, shell = Venv(Path(name), chosen.python, chosen.git, chosen.lowest), Shell(Path(name))
        # Each plant takes long to compile, so only the newest versions get them all.
        plain(shell, "sugar_pan" if chosen.lowest else "")
        for extra, walk in EXTRAS.items():
            print(f"With only the extra {extra}:", flush=True)
            venv.keep_only(extra)
            walk(shell)
    print("the plain install and each extra work")


if __name__ == "__main__":
    main()
