import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from edgectl.config.mqtt import BrokerSettings
from edgectl.errors import EdgectlError
from edgectl.runtime.commands.client import request
from hil.interactive.demo import summary_of
from hil.levels.remote import MqttRemote
from hil.plant import Plant
from tests.helpers import edgectl, eventually, running
from tests.hil.lab import TANK

BEYOND_THE_DEMO = ["jinja2", "matplotlib", "pandas", "scipy", "sklearn", "onnx", "xgboost", "pytest"]
EXTRAS = ["amqtt", "starlette", "uvicorn", "prometheus_client", *BEYOND_THE_DEMO]


def without(modules, folder):
    """An environment in which these are not installed."""
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({modules}))")
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([str(folder), *filter(None, [os.getenv("PYTHONPATH")])])
    }


def processes_using(folder):
    """All that were started with this temporary folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path.parent.name] * (f"TMPDIR={folder}\0".encode() in path.read_bytes())
    return found


def read_until(process, text):
    lines = ""
    while text not in lines:
        lines += process.stdout.readline() or pytest.fail(f"the demo ended after: {lines}")
    return lines


def test_the_demo_publishes_serves_its_console_and_leaves_nothing_behind(scratch, tmp_path):
    installed = without(BEYOND_THE_DEMO, tmp_path)
    with running("edgectl", "demo", TANK, "--speed", 10, stdout=subprocess.PIPE, env=installed) as demo:
        heading = read_until(demo, "Upset it")
        console, console_port = re.search(r"(http://127.0.0.1:(\d+))", heading).groups()
        port, name = re.search(r"mosquitto_sub -h 127.0.0.1 -p (\d+) -t 'edgectl/(\S+)/#'", heading).groups()
        subscriber = MqttRemote(BrokerSettings(url=f"mqtt://127.0.0.1:{port}"), scratch, name)
        eventually(lambda: subscriber.online and subscriber.row)
        subscriber.close()
        assert build_opener(ProxyHandler({})).open(console, timeout=60).status == 200
        assert edgectl("hil", "inject", "dropout", "level").exit_code == 0
        read_until(demo, "inlet safe: tripped")
        resume = shlex.split(read_until(demo, "or run: edgectl").rpartition("edgectl mode")[2])
        assert "cannot go to auto" in edgectl("mode", *resume).stderr
        children = set(processes_using(scratch)) - {str(demo.pid)}
        # The next test shows that these end with their parent.
        assert [b"hil.levels.children" in Path("/proc", pid, "cmdline").read_bytes() for pid in children] == [
            True
        ] * 3
        demo.send_signal(signal.SIGINT)
        closing = demo.stdout.read()
        assert demo.wait() == 0
    eventually(lambda: not processes_using(scratch))
    for used in (port, console_port):
        socket.create_server(("127.0.0.1", int(used))).close()
    assert re.search(r"Trips +1\n", closing)
    assert not [path for path in scratch.rglob("*") if not path.is_dir()]


def test_a_child_ends_when_the_bench_is_killed(scratch, tmp_path, monkeypatch):
    (tmp_path / "idler.py").write_text("import time\nprint('up', flush=True)\ntime.sleep(170)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (log := tmp_path / "idler.log").touch()
    script = (
        f"from hil.levels.children import Child, Path\nChild('idler', [], Path({str(log)!r})).process.wait()"
    )
    with running(sys.executable, "-c", script) as bench:
        eventually(lambda: "up" in log.read_text())
        assert len(processes_using(scratch)) == 2
        bench.kill()
    eventually(lambda: not processes_using(scratch), within_s=60)


def test_the_demo_explains_the_wait_before_it_loads_anything_that_compiles(scratch):
    command = sys.executable, "-X", "importtime", "-m", "edgectl", "demo", TANK
    with running(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as demo:
        assert "numba" not in read_until(demo, "first start compiles")


def test_a_mistake_in_a_plants_summary_is_located():
    class Broken(Plant):
        def summary(self):
            return {"Yield": 1 / 0}

    with pytest.raises(EdgectlError, match=r"ZeroDivisionError.*test_demo.py, line"):
        summary_of(Broken())


def test_on_a_plain_install_it_names_the_extra_and_sums_up_an_aborted_strike(scratch, tmp_path):
    with running("edgectl", "demo", stdout=subprocess.PIPE, env=without(EXTRAS, tmp_path)) as demo:
        heading = read_until(demo, "pull_vacuum")
        assert "'demo' extra" in heading and "mosquitto_sub" not in heading
        (journal,) = scratch.rglob("journal.sqlite")
        assert request(journal.parent, {"verb": "set", "targets": {"strike.command": "abort"}})["ok"]
        read_until(demo, "aborted")
        demo.send_signal(signal.SIGINT)
        closing = demo.stdout.read()
        assert demo.wait() == 0
    assert re.search(r"Sugar vacuum pan, simulated\n +Strike +aborted\n +In the pan ", closing)
    assert "of plant time in" in closing


@pytest.mark.parametrize(
    "words", [["sugar"], ["--speed", "0"], ["--duration", "30"], ["--broker", "localhost"]]
)
def test_wrong_usage_starts_nothing(words, scratch):
    assert edgectl("demo", *words).exit_code == 2
    assert not list(scratch.iterdir())
