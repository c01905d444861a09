"""Every device of a config, emulated in front of a plant."""

import ipaddress
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote

from edgectl.config.load import Config
from edgectl.errors import EdgectlError
from firmware_io.address import SCHEMES, Endpoint
from hil.instruments import Process
from hil.modules import Module
from hil.wire.links import LineLink, Link, ModbusLink
from hil.wire.loop import Loop
from hil.wire.ports import Port, PtyPort, SerialPort, TcpPort

Place = tuple[type[Port], Endpoint]
LOOPBACK = "127.0.0.1"
SPARE_PORTS_FROM = 5020


def url_of(endpoint: Endpoint) -> str:
    scheme = next(name for name, kind in SCHEMES.items() if kind == (endpoint.framing, bool(endpoint.path)))
    options = f"?baud={endpoint.baud}&format={endpoint.format}" if endpoint.baud else ""
    return f"{scheme}://{quote(endpoint.path) or endpoint.place}{options}"


def bench_folder(name: str) -> Path:
    """Where a served plant has its ports. It is the same every time, so a config can name it."""
    return Path(tempfile.gettempdir()) / f"edgectl-bench-{os.getuid()}" / name


def make_bench_folder(name: str) -> Path:
    folder = bench_folder(name)
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    facts = folder.parent.lstat()
    if facts.st_uid != os.getuid() or facts.st_mode & 0o077:
        raise EdgectlError(f"{folder.parent} must be a folder that only you can open")
    folder.mkdir(exist_ok=True)
    return folder


def _first_on_each_link(config: Config) -> dict[str, Endpoint]:
    firsts = {device.endpoint.place: name for name, device in reversed(config.devices.items())}
    return {name: device.endpoint for name, device in config.devices.items() if name in firsts.values()}


def _pty(endpoint: Endpoint, path: Path, baud: int) -> Place:
    # A pty refuses parity and 7-bit characters.
    return PtyPort, endpoint._replace(path=str(path), baud=baud, format="8N1")


def private_places(config: Config, folder: Path) -> dict[str, Place]:
    """For each link, a free port or a pty in `folder`, with as little silence between frames as RTU allows."""
    return {
        endpoint.place: _pty(endpoint, folder / name, 921600)
        if endpoint.path
        else (TcpPort, endpoint._replace(host=LOOPBACK, port=0, baud=0))
        for name, endpoint in _first_on_each_link(config).items()
    }


def usual_places(config: Config, folder: Path) -> dict[str, Place]:
    """The config's own places if they are on loopback or in `folder`, and for the rest fixed ones that are."""
    links = _first_on_each_link(config)
    taken = {endpoint.port for endpoint in links.values()}
    spare = (port for port in range(SPARE_PORTS_FROM, 65536) if port not in taken)
    places: dict[str, Place] = {}
    for name, endpoint in links.items():
        if endpoint.path:
            ours = Path(endpoint.path).parent == folder
            places[endpoint.place] = _pty(
                endpoint, Path(endpoint.path) if ours else folder / name, endpoint.baud
            )
        elif is_loopback(endpoint.host) and endpoint.port >= 1024:
            places[endpoint.place] = TcpPort, endpoint
        else:
            places[endpoint.place] = TcpPort, endpoint._replace(host=LOOPBACK, port=next(spare))
    return places


def real_place(endpoint: Endpoint) -> Place:
    return SerialPort if endpoint.path else TcpPort, endpoint


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Devices:
    """`places` says, for the place of each link in the config, where it is served; others are left out."""

    def __init__(self, loop: Loop, config: Config, process: Process, places: Mapping[str, Place]) -> None:
        self.modules = {name: Module(name, config, process.plant) for name in config.devices}
        self.links: list[Link] = []
        for place, (port_type, endpoint) in places.items():
            modules = [module for module in self.modules.values() if module.settings.endpoint.place == place]
            link_type = LineLink if endpoint.framing == "line" else ModbusLink
            link = link_type(loop, port_type, endpoint, modules, process)
            if isinstance(link, ModbusLink):
                link.echo = modules[0].settings.echo and port_type is not SerialPort
            self.links.append(link)
        try:
            self.update()
        except BaseException:
            self.close()
            raise

    @property
    def urls(self) -> dict[str, str]:
        """Where a client finds each device."""
        return {module.name: url_of(link.port.endpoint) for link in self.links for module in link.modules}

    def update(self) -> None:
        """Show the plant's new state, and the faults that have come or gone."""
        for module in self.modules.values():
            module.watch()
        for link in self.links:
            link.update()

    def close(self) -> None:
        for link in self.links:
            link.port.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
