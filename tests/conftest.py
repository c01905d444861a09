import gc
import os
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Test workers already fill the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make little garbage, and every later full collection would sweep all that they have made."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def missing(reason):
    """Skip for want of something outside Python. CI installs all of it, so there it is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def own_state_home(tmp_path_factory):
    """A console that a test starts must keep its history out of the user's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def program():
    """`program("mbpoll")` gives its path."""
    return lambda name: shutil.which(name) or missing(f"{name} is not installed")


@pytest.fixture(scope="session")
def node(program):
    """`node("sparkplug-payload")` gives the command that runs a script which may `require` that package."""
    modules = Path(sys.prefix, "node", "node_modules")

    def command(package):
        if not (modules / package).is_dir():
            missing(f"{package} is not installed; `make test` installs it where there is npm")
        return ["env", f"NODE_PATH={modules}", program("node")]

    return command


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets, which are not ours to ship."""
    folder = os.environ.get("EDGECTL_REFERENCE_DATA")
    return Path(folder) if folder else missing("EDGECTL_REFERENCE_DATA does not name the public data sets")


@pytest.fixture
def station(tmp_path):
    """A small controller, not yet started, and its I/O rack."""
    from tests.runtime.station import Station

    with closing(Station(tmp_path)) as made:
        yield made


@pytest.fixture
def mosquitto(program, tmp_path):
    from tests.telemetry.broker import Mosquitto

    with closing(Mosquitto(program("mosquitto"), tmp_path)) as made:
        yield made
