"""One writer: a controller's name runs once per machine, and its state folder has one user."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgectl.errors import EdgectlError, InputError


@contextmanager
def holding_name(name: str) -> Iterator[None]:
    """An abstract socket needs no folder that every user may write to, and goes with its process."""
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(f"\0edgectl/{name}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            raise EdgectlError(f"a controller named {name!r} is already running on this machine") from None
        yield


@contextmanager
def holding_folder(state_dir: Path) -> Iterator[None]:
    try:
        state_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
        descriptor = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise InputError(
            f"cannot use {state_dir} as the state folder: {error.strerror}; --state-dir names another"
        ) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EdgectlError(f"a controller is already running from {state_dir}") from None
        yield
    finally:
        os.close(descriptor)
