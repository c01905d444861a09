"""An MQTT broker on loopback for the demo and the bench, run as a child process."""

import asyncio
import socket
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from time import monotonic, sleep

from edgectl.errors import EdgectlError, InputError, needs_extra
from hil.live.children import Child, last_lines

LOOPBACK = "127.0.0.1"
START_WITHIN_S = 120.0
READY = "the broker is listening"


def why_no_broker() -> str | None:
    try:
        with needs_extra("demo"):
            find_spec("amqtt") or import_module("amqtt")
    except InputError as error:
        return str(error)
    return None


def reserve_port(held: ExitStack) -> int:
    """A free port. Bound but not listening, it is given to nobody else, yet a server may take it by number."""
    holder = held.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((LOOPBACK, 0))
    return holder.getsockname()[1]


def start_broker(held: ExitStack, folder: Path) -> str:
    """Its URL. It ends with `held`."""
    port = reserve_port(held)
    child = Child(__name__, [port], folder / "broker.log")
    held.callback(child.kill)
    deadline_s = monotonic() + START_WITHIN_S
    while READY not in child.output():
        if not child.running or monotonic() > deadline_s:
            raise EdgectlError(f"the embedded broker did not start:\n{last_lines(child.log)}")
        sleep(0.02)
    return f"mqtt://{LOOPBACK}:{port}"


async def _serve(port: str) -> None:
    from amqtt.broker import Broker

    listeners = {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}}
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Broker({"listeners": listeners, "plugins": plugins}).start()
    print(READY, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1]))
