"""A new user's first hour, on a plain install in a clean venv outside the checkout.

python tests/install/walk.py [PYTHON] [--git]. As root it runs the commands as `nobody`.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
PLANTS = ("sugar_pan", "drum_dryer", "leaf_conditioning", "aluminium_cell", "lumber_kiln")
NOT_FOR_THE_DAEMON = ("scipy", "pandas", "sklearn", "matplotlib", "onnx", "starlette", "amqtt")


def install(folder, python, from_git):
    subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
    pip = [folder / "venv/bin/pip", "--quiet", "--disable-pip-version-check"]
    if not from_git:
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    source = f"git+{ROOT.as_uri()}" if from_git else next(folder.glob("*.whl"))
    subprocess.run([*pip, "install", source], check=True)
    packages = next(folder.glob("venv/lib/*/site-packages"))
    assert not [name for name in NOT_FOR_THE_DAEMON if (packages / name).exists()]
    assert list(folder.glob("venv/**/edgectl@.service"))


class Shell:
    def __init__(self, folder):
        home = folder / "home"
        home.mkdir()
        folder.chmod(0o755)
        home.chmod(0o777)
        environment = {"HOME": str(home), "PATH": f"{folder}/venv/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.options = {"cwd": home, "env": environment, "text": True, **USER}

    def run(self, line, status=0):
        print("edgectl", line, flush=True)
        done = subprocess.run(["edgectl", *line.split()], capture_output=True, timeout=600, **self.options)
        said = done.stdout + done.stderr
        assert status is None or done.returncode == status, said
        assert "Traceback" not in said, said
        return said

    @contextmanager
    def running(self, line):
        with subprocess.Popen(["edgectl", *line.split()], stdout=subprocess.PIPE, **self.options) as process:
            try:
                yield process
            finally:
                process.terminate()


def walk(shell):
    assert re.fullmatch(r"edgectl \S+\n", shell.run("--version"))
    assert "/venv/bin/edgectl run /etc/edgectl/%i.toml" in shell.run("unit")
    assert "demo" in shell.run("demo --duration 5s")
    for plant in PLANTS:
        shell.run(f"init {plant} {plant}")
        shell.run(f"check {plant}/{plant}.toml")
    shell.run("hil run")
    with shell.running("hil serve sugar_pan --free-ports --json") as bench:
        config = json.loads(bench.stdout.readline())["config"]
        with shell.running(f"run {config}") as daemon:
            while not re.search(r"\n  brix +\S+ +good", shell.run(f"status {config} --signals", None)):
                assert daemon.poll() is None
                time.sleep(2)
            daemon.terminate()
            assert daemon.wait(30) == 0
        shell.run(f"export {config} -o history.csv")
        shell.run(f"replay {config}")
    for line, extra in [("inspect history.csv", "train"), ("console --broker unused", "console")]:
        said = shell.run(line, 2)
        assert f"'{extra}' extra" in said and said.count("\n") == 1, said


if __name__ == "__main__":
    pythons = [argument for argument in sys.argv[1:] if argument != "--git"]
    with tempfile.TemporaryDirectory() as name:
        install(Path(name), pythons[0] if pythons else sys.executable, "--git" in sys.argv)
        walk(Shell(Path(name)))
    print("the plain install works")
