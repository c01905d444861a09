"""An I/O module that is not ours: pymodbus's own server."""

import asyncio
import threading

from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from tests.helpers import free_port


class Rack:
    """Holding registers, and a record of every write."""

    def __init__(self, size=128):
        self.port = free_port()
        self.registers = [0] * size
        self.writes = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._call(self._serve())

    def written(self, address):
        return [value for where, value in self.writes if where == address]

    def close(self):
        self._call(self._server.shutdown())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(20)

    async def _serve(self):
        data = SimData(0, count=len(self.registers), datatype=DataType.REGISTERS)
        device = SimDevice(1, simdata=[data], action=self._act)
        self._server = ModbusTcpServer(device, address=("127.0.0.1", self.port))
        await self._server.serve_forever(background=True)

    async def _act(self, function, start, address, count, registers, values):
        for place, value in enumerate(values or (), address):
            self.registers[place] = value
            self.writes.append((place, value))
        registers[: len(self.registers)] = self.registers
