"""What the bench's tests share."""

import asyncio
import re
import shutil
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from click.testing import CliRunner
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from edgectl.cli.main import main
from hil.live.embedded_broker import reserve_port

EXAMPLES = Path(__file__).parents[2] / "examples"
TANK = str(EXAMPLES / "python_plant" / "tank.py")
TANK_CONFIG = EXAMPLES / "python_plant" / "python_plant.toml"


def edgectl(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def tank_scenario(folder, body, duration="1min"):
    path = folder / "case.toml"
    path.write_text(f'plant = "{TANK}"\nduration = "{duration}"\n{body}')
    return path


def eventually(condition, within_s=120):
    deadline_s = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it never came true"
        time.sleep(0.02)
    return result


def mbpoll(*words):
    """The values read, by wire address. Raises CalledProcessError with mbpoll's complaint."""
    command = [shutil.which("mbpoll"), "-0", "-1", "-o", "10", *map(str, words)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {int(place): float(value) for place, value in re.findall(r"^\[(\d+)\]:\s+(\S+)", output, re.M)}


@contextmanager
def running(*words, **options):
    process = subprocess.Popen(list(map(str, words)), text=True, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def pymodbus_rack():
    """An I/O module that is not ours: its port, and its holding registers as a list."""
    cells = [0] * 128

    async def act(function, start, address, count, registers, values):
        cells[address : address + len(values or ())] = values or ()
        registers[: len(cells)] = cells

    async def start(port):
        data = SimData(0, count=len(cells), values=0, datatype=DataType.REGISTERS)
        server = ModbusTcpServer(SimDevice(1, simdata=[data], action=act), address=("127.0.0.1", port))
        await server.serve_forever(background=True)
        return server

    with ExitStack() as held:
        loop, port = asyncio.new_event_loop(), reserve_port(held)
        held.callback(loop.close)
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        held.callback(thread.join)
        held.callback(loop.call_soon_threadsafe, loop.stop)
        server = asyncio.run_coroutine_threadsafe(start(port), loop).result()
        held.callback(lambda: asyncio.run_coroutine_threadsafe(server.shutdown(), loop).result())
        yield port, cells
