import os
import re
import sys
from pathlib import Path

import pytest

from firmware_io import jit

KERNEL = "from numba import njit\n@njit(cache=True)\ndef answer(x):\n    return x + 0x1234567\n"
CONSTANT = (0x1234567).to_bytes(4, "little")
DAMAGES = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "wrong machine code": lambda data: data.replace(CONSTANT, CONSTANT[::-1]),
}


def load(path):
    namespace = {"__name__": __name__}
    exec(compile(path.read_text(), str(path), "exec"), namespace)
    assert namespace["answer"](1) == 0x1234568
    return namespace["answer"].stats


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setitem(sys.modules, __name__, sys.modules.get(__name__, jit))
    (tmp_path / "kernel.py").write_text(KERNEL)
    return tmp_path / "kernel.py"


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_compiled_again_and_mended(kernel, damage, suffix):
    load(kernel)
    [path] = kernel.parent.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    load(kernel)
    assert load(kernel).cache_hits


def test_a_cache_that_cannot_be_written_is_done_without(kernel, monkeypatch):
    load(kernel)
    for path in kernel.parent.glob("__pycache__/*"):
        path.unlink()
        path.mkdir()
    load(kernel)
    (kernel.parent / "__pycache__").rename(kernel.parent / "old")
    (kernel.parent / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(kernel))
    assert load(kernel).cache_path is None


def test_every_kernel_has_that_cache():
    root = Path(jit.__file__).parents[1]
    sources = [path for name in ("edgectl", "firmware_io", "hil") for path in (root / name).rglob("*.py")]
    bare = [path for path in sources if re.search(r"from numba import .*jit|numba\.n?jit", path.read_text())]
    assert bare == [Path(jit.__file__)]


@pytest.mark.slow
def test_the_daemon_starts_with_an_emptied_cache(station, tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    station.start(env=environment)
    station.stop()
    assert [path.write_bytes(b"") for path in (tmp_path / "cache").rglob("*.nb?")]
    station.start(env=environment)
    assert station.output()["mode"] == "auto"
