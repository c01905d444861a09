"""The unit's own commands and environment, as a user who can write only the two folders that it grants."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import edgectl
from tests.helpers import eventually
from tests.proofs.kills import ADDRESSES, LEVEL, config_text
from tests.proofs.live import service, serving_device

SOURCE = Path(edgectl.__file__).parents[1]
UNIT = (SOURCE / "systemd" / "edgectl@.service").read_text()
NOBODY = 65534
AS_ANOTHER_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.getuid() == 0 else {}


def settings(key, folder):
    lines = re.findall(rf"^{key}=(.*)", UNIT, re.MULTILINE)
    return [
        line.replace("%i", "pan").replace("%C", f"{folder}/cache").replace("/etc/", f"{folder}/etc/")
        for line in lines
    ]


@pytest.fixture
def folder():
    with TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for package in ("edgectl", "firmware_io"):
            shutil.copytree(
                SOURCE / package, folder / "install" / package, ignore=shutil.ignore_patterns("*.nb[ci]")
            )
        for path in (folder / "install", *(folder / "install").rglob("*")):
            path.chmod(0o555)
        (folder / "etc" / "edgectl").mkdir(parents=True)
        for granted in (folder / "state", folder / "cache" / "edgectl" / "pan"):
            granted.mkdir(0o750, parents=True)
            if AS_ANOTHER_USER:
                os.chown(granted, NOBODY, NOBODY)
        yield folder


def usable_python(environment):
    """Ours may lie in root's home."""
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([python, "-c", "import click"], env=environment, check=True, **AS_ANOTHER_USER)
            return python
    pytest.skip("no other user can reach this Python and its packages")


def test_it_starts_feeds_the_watchdog_reloads_and_is_made_safe(folder):
    environment = dict(line.split("=", 1) for line in settings("Environment", folder))
    environment |= {"HOME": "/nonexistent", "PYTHONPATH": f"{folder}/install:{sysconfig.get_path('purelib')}"}
    options = {"cwd": "/", "umask": int(settings("UMask", folder)[0], 8), **AS_ANOTHER_USER}
    program = [usable_python(environment), "-m", "edgectl"]

    def arguments(key):
        return [*settings(key, folder)[0].split()[1:], "--state-dir", folder / "state"]

    with (
        serving_device() as device,
        service(folder, program=program, environment=environment, **options) as daemon,
    ):
        device.words[LEVEL] = 2500
        config_path = Path(arguments("ExecStart")[1])
        config_path.write_text(config_text(device.url))
        daemon.start(*arguments("ExecStart"), WATCHDOG_USEC="400000")
        assert "WATCHDOG=1" not in daemon.hear("READY=1")
        for _ in range(3):
            daemon.hear("WATCHDOG=1")
        eventually(lambda: device.words[ADDRESSES["feed"]] > 0)

        assert daemon.run(*arguments("ExecReload")).returncode == 0
        config_path.write_text("broken")
        assert daemon.run(*arguments("ExecReload")).returncode != 0
        status = json.loads(daemon.run("status", *arguments("ExecStart")[1:], "--json").stdout)
        assert [alarm for alarm in status["alarms"] if alarm["name"].startswith("system.")] == []
        assert (folder / "state" / "control.sock").stat().st_mode & 0o777 == 0o660
        assert [path for path in (folder / "state").iterdir() if path.stat().st_mode & 0o007] == []

        # What systemd does when the watchdog runs out.
        daemon.process.send_signal(signal.SIGABRT)
        daemon.process.wait()
        eventually(lambda: not device.connections)
        assert device.words[ADDRESSES["feed"]] > 0
        safe = daemon.run(*arguments("ExecStopPost"))
        assert safe.returncode == 0, safe.stderr
        assert [device.words[ADDRESSES[name]] for name in ("feed", "vent")] == [0, 9000]
    assert list((folder / "cache").rglob("*.nbi"))
