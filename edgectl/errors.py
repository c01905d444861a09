"""The failures that a command reports in words, each with its exit status."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class EdgectlError(Exception):
    """The command ran and failed."""

    exit_status = 1


class InputError(EdgectlError):
    """The user gave a wrong argument, config or file."""

    exit_status = 2


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional part, so that a missing library names the extra that holds it."""
    try:
        yield
    except ModuleNotFoundError as error:
        # The Python is named, since the `pip` on the PATH is often another install's.
        raise InputError(
            f"this needs the '{extra}' extra ({error.name} is missing): "
            f"in the edgectl source folder, run {shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
        ) from error
