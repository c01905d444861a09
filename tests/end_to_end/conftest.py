import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress

import pytest

from hil.live.embedded_broker import reserve_port
from tests.bench.lab import eventually, running


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
def mosquitto(program, tmp_path):
    """Its URL."""
    with ExitStack() as held:
        port = reserve_port(held)
        (tmp_path / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\n")
        words = program("mosquitto"), "-c", tmp_path / "mosquitto.conf"
        held.enter_context(running(*words, stderr=subprocess.DEVNULL))
        eventually(lambda: listens(port))
        yield f"mqtt://127.0.0.1:{port}"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The temporary folder of everything that a test starts, so that benches never meet."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
