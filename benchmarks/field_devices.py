"""Modbus TCP devices in a process of their own, each healthy or with one kind of trouble."""

import multiprocessing
import select
import socket
import time
from contextlib import contextmanager, suppress

import numpy as np

from firmware_io.settings import DeviceSettings, InputSettings

FLAP_S = 0.3


@contextmanager
def serving(troubles):
    """Their ports. A trouble is "healthy", "silent", "refusing" or "flapping"."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, troubles))
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def field_settings(ports, tags):
    """A device for each port, with that many adjacent float32 inputs."""
    devices = {f"d{port}": DeviceSettings(url=f"modbus+tcp://127.0.0.1:{port}") for port in ports}
    inputs = {
        f"{name}_{tag}": InputSettings(
            device=name, register=f"input:{2 * tag}", type="float32", valid=(0, 100)
        )
        for name in devices
        for tag in range(tags)
    }
    return devices, inputs


def _serve(pipe, troubles):
    registers = np.random.default_rng(1).uniform(1, 99, 32768).astype(">f4").tobytes()
    bound = [socket.socket() for _ in troubles]
    for listener in bound:
        listener.bind(("127.0.0.1", 0))
    listeners = {one: trouble for one, trouble in zip(bound, troubles, strict=True) if trouble != "refusing"}
    for listener in listeners:
        listener.listen()
    pipe.send([listener.getsockname()[1] for listener in bound])
    clients = {}
    while True:
        for ready in select.select([*listeners, *clients], [], [])[0]:
            if ready in listeners:
                clients[ready.accept()[0]] = listeners[ready]
            elif not _answer(ready, clients[ready], registers):
                del clients[ready]
                ready.close()


def _answer(client, trouble, registers):
    """Whether the connection stays open."""
    if trouble == "flapping":
        trouble = ("healthy", "silent", "healthy", "hanging up")[int(time.monotonic() / FLAP_S) % 4]
    with suppress(ConnectionError):
        request = client.recv(4096)
        if request and trouble == "healthy":
            start, size = 2 * int.from_bytes(request[8:10]), 2 * request[11]
            is_read = request[7] <= 4
            body = (
                request[6:8] + bytes([size]) + registers[start : start + size] if is_read else request[6:12]
            )
            client.send(request[:4] + len(body).to_bytes(2) + body)
        return bool(request) and trouble != "hanging up"
    return False
