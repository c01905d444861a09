from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from edgectl.cli.options import controller_arguments, json_option, print_json
from edgectl.cli.table import aligned
from edgectl.cli.talk import ask, note_edits
from edgectl.errors import EdgectlError


@click.command("status")
@controller_arguments
@click.option("--signals", "with_signals", is_flag=True, help="Also list every signal.")
@json_option
def command(config_path: Path, state_dir: Path | None, with_signals: bool, as_json: bool) -> None:
    """Show the running controller's outputs, alarms, devices and timing."""
    status = ask(config_path, state_dir, {"verb": "status"})
    if "error" in status:
        raise EdgectlError(status["error"])
    if with_signals:
        status |= ask(config_path, state_dir, {"verb": "signals"})
    if as_json:
        print_json(status)
    else:
        click.echo("\n".join(_lines(status)))
    note_edits(config_path, state_dir)


def _lines(status: dict[str, Any]) -> Iterator[str]:
    yield f"{status['name']}: run {status['run']}, cycle {status['cycle']}, up {status['uptime_s']:.0f} s"
    yield from _table("Outputs", [_output(*item) for item in status["outputs"].items()])
    alarms = [[one[key] for key in ("name", "priority", "state", "message")] for one in status["alarms"]]
    yield from _table(f"Alarms ({status['alarm_count']})", alarms or [["none"]])
    yield from _table("Devices", [_device(*item) for item in status["devices"].items()])
    yield from _table("Daemon", list(_daemon(status)))
    signals = status.get("values", {}).items()
    yield from _table("Signals", [[name, _number(value), status["quality"][name]] for name, value in signals])


def _table(title: str, rows: list[list[str]]) -> Iterator[str]:
    if rows:
        yield "\n" + click.style(title, bold=True)
    yield from (f"  {line}" for line in aligned(rows))


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"


def _output(name: str, output: dict[str, Any]) -> list[str]:
    note = f"tripped: {output['trip']}" if output["trip"] else "" if output["permitted"] else "no permit"
    return [name, output["mode"], _number(output["value"]), note]


def _device(name: str, device: dict[str, Any]) -> list[str]:
    state = "ok" if device["ok"] else f"FAILED: {device['problem']}" if device["problem"] else "no reply yet"
    faults = ("timeouts", "exceptions", "bad_replies", "late_replies", "noise_bytes", "disconnects")
    facts = [
        state,
        *(f"{device[key]} {key.replace('_', ' ')}" for key in ("replies", *faults) if device[key]),
    ]
    if device["mean_reply_ms"]:
        facts.append(f"{device['mean_reply_ms']:.3g} ms a reply, {device['max_reply_ms']:.3g} ms at most")
    return [name, ", ".join(facts)]


def _daemon(status: dict[str, Any]) -> Iterator[list[str]]:
    timing, journal, mqtt = status["timing"], status["journal"], status["mqtt"]
    yield ["cycle", f"{timing['cycle_s'] * 1e3:g} ms, {timing['overruns']} missed"]
    for label, key in (("late by", "lateness_us"), ("read to write", "latency_us"), ("busy", "busy_us")):
        yield [label, "{median} µs median, {p99} µs p99, {max} µs at most".format(**timing[key])]
    for key, outcome in status["realtime"].items():
        yield [
            key,
            f"{outcome['wanted']}: " + ("took" if outcome["took"] else f"NOT taken: {outcome['error']}"),
        ]
    sizes = f"{journal['size_bytes'] / 1e6:.1f} of {journal['max_size_bytes'] / 1e6:.0f} MB"
    yield ["journal", journal["problem"] or f"{sizes}, {journal['dropped_cycles']} cycles dropped"]
    for name, link in (mqtt or {}).items():
        state = "connected" if link["connected"] else f"not connected: {link['error'] or 'connecting'}"
        yield [f"mqtt {name}", state + (", backfilling" if link["connected"] and link["backfilling"] else "")]
