"""What the bench's commands share."""

import signal
import tomllib
from collections.abc import Iterable
from math import inf, isfinite
from types import FrameType
from typing import Any

import click

from edgectl.cli.options import DURATION
from edgectl.errors import InputError

seed_option = click.option("--seed", type=click.IntRange(0, 2**62), help="All chance follows from it.")


def parse_pairs(texts: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE, with values as in TOML. A text needs no quotes, as the shell takes them off."""
    pairs = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"{text!r} is not KEY=VALUE")
        try:
            pairs[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            pairs[key] = value
    return pairs


duration_option = click.option(
    "--duration",
    "duration_s",
    type=DURATION,
    callback=lambda context, parameter, seconds: inf if seconds is None else seconds,
    help="Stop after this much wall time, as in 30s.",
)


def check_speed(context: click.Context, parameter: click.Parameter, speed: float | None) -> float | None:
    if speed is not None and not (isfinite(speed) and speed > 0):
        raise click.BadParameter("must be a number above zero")
    return speed


def interrupt_on_signals() -> None:
    """Make SIGTERM and SIGHUP act as Ctrl-C. Only the first counts, so that tidying up is never cut short."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def interrupt(number: int, frame: FrameType | None) -> None:
        for other in numbers:
            signal.signal(other, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
