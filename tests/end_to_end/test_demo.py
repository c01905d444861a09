import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from edgectl.telemetry.settings import BrokerSettings
from hil.live.remote import MqttRemote
from tests.bench.lab import TANK, edgectl, eventually, running

EXTRAS = [
    "amqtt",
    "starlette",
    "uvicorn",
    "jinja2",
    "matplotlib",
    "pandas",
    "scipy",
    "sklearn",
    "onnx",
    "xgboost",
    "pytest",
]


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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_demo_publishes_serves_its_console_and_leaves_nothing_behind(scratch, number):
    with running("edgectl", "demo", TANK, "--speed", 10, stdout=subprocess.PIPE) as demo:
        heading = read_until(demo, "Upset it")
        console, console_port = re.search(r"(http://127.0.0.1:(\d+))", heading).groups()
        port, name = re.search(r"mosquitto_sub -h 127.0.0.1 -p (\d+) -t 'edgectl/(\S+)/#'", heading).groups()
        subscriber = MqttRemote(BrokerSettings(url=f"mqtt://127.0.0.1:{port}"), scratch, name)
        eventually(lambda: subscriber.online and subscriber.row)
        subscriber.close()
        assert build_opener(ProxyHandler({})).open(console, timeout=60).status == 200
        assert edgectl("hil", "inject", "dropout", "level").exit_code == 0
        read_until(demo, "inlet safe: tripped")
        assert len(processes_using(scratch)) == 4
        demo.send_signal(number)
        closing = demo.stdout.read()
        assert demo.wait() == (0 if number == signal.SIGINT else -number)
    eventually(lambda: not processes_using(scratch))
    for used in (port, console_port):
        socket.create_server(("127.0.0.1", int(used))).close()
    if number == signal.SIGINT:
        assert re.search(r"Trips +1\n", closing)
        assert not [path for path in scratch.rglob("*") if not path.is_dir()]


def test_on_a_plain_install_it_runs_and_names_the_extra(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({EXTRAS}))")
    plain = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(["edgectl", "demo", "--duration", "2s"], env=plain, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "'demo' extra" in done.stdout and "mosquitto_sub" not in done.stdout
    assert "Sugar vacuum pan, simulated" in done.stdout and "of plant time in" in done.stdout


@pytest.mark.parametrize(
    "words", [["sugar"], ["--speed", "0"], ["--duration", "30"], ["--broker", "localhost"]]
)
def test_wrong_usage_starts_nothing(words, scratch):
    assert edgectl("demo", *words).exit_code == 2
    assert not list(scratch.iterdir())
