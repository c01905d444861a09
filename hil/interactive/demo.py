"""Run the demo against the wall clock, and say what came of it."""

import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic

import click
from rich.console import Console
from rich.live import Live

from edgectl.config.load import Config
from edgectl.errors import EdgectlError
from edgectl.wording import aligned
from hil.interactive.demo_bench import DemoBench
from hil.interactive.view import DemoView, event_line
from hil.plant import PLANT_FAILURES, Plant, failure_words
from hil.sim.recording import clock

FRAME_S = 0.25
FRAMES_PER_TREND_POINT = 6
FRAMES_PER_LINE = 20
CONSOLE_WITHIN_S = 20.0


def show(plant: Plant, config: Config, speed: float, duration_s: float, broker_url: str | None) -> None:
    bench, terminal = DemoBench(plant, config, speed, broker_url), Console(highlight=False)
    view = DemoView(bench)
    with bench:
        bench.serve_until(lambda: not bench.has_console or bool(bench.console_url()), CONSOLE_WITHIN_S)
        click.echo(_aligned({label: text or "it did not start" for label, text in view.addresses().items()}))
        started_s = monotonic()
        with suppress(KeyboardInterrupt):
            frames = _frames(bench, started_s + duration_s)
            if terminal.is_terminal and not terminal.is_dumb_terminal:
                _draw(view, frames, terminal)
            else:
                _print(view, frames)
        facts = _daemon_facts(bench, monotonic() - started_s)
        summary = f"\n{view.title}\n{_aligned(_stopped_sequences(bench) | summary_of(plant) | facts)}"
        if plant.finished:
            bench.publish_last_row()
        status = bench.terminate()
        if status:
            raise EdgectlError(f"the daemon could not stop safely:\n{bench.last_words()}")
        click.echo(summary)
        if plant.finished and bench.has_console and terminal.is_terminal and sys.stdin.isatty():
            click.echo("The console stays open, with this run's trends and events. Ctrl-C ends it.")
            with suppress(KeyboardInterrupt):
                signal.pause()


def _frames(bench: DemoBench, until_s: float) -> Iterator[float]:
    """Run the plant, and give the speed reached whenever the view is due."""
    period_s = bench.cycle_s / bench.speed
    started_s = due_s = frame_due_s = monotonic()
    while not bench.plant.finished and (now_s := monotonic()) < until_s:
        bench.desk.inbox.serve()
        if now_s >= due_s:
            bench.injector.tick()
            bench.step()
            due_s = max(due_s, now_s - FRAME_S) + period_s  # It makes up for a short stall only.
        if now_s >= frame_due_s:
            frame_due_s = now_s + FRAME_S
            yield min(bench.speed, bench.time_s / max(now_s - started_s, 1e-9))
        bench.loop.run(min(due_s, frame_due_s, until_s))
    yield bench.time_s / (monotonic() - started_s)


def _draw(view: DemoView, frames: Iterator[float], terminal: Console) -> None:
    with Live(console=terminal, auto_refresh=False) as live:
        for number, speed in enumerate(frames):
            if number % FRAMES_PER_TREND_POINT == 0:
                view.sample()
            live.update(view.panel(speed), refresh=True)


def _print(view: DemoView, frames: Iterator[float]) -> None:
    told = 0
    for number, _ in enumerate(frames):
        for entry in view.bench.events[told:]:
            click.echo(event_line(*entry))
        told = len(view.bench.events)
        if number % FRAMES_PER_LINE == 2:
            click.echo(f"{view.line()}\n{view.resume_hint()}".rstrip())


def summary_of(plant: Plant) -> dict[str, str]:
    try:
        return dict(plant.summary())
    except PLANT_FAILURES as error:
        raise EdgectlError(f"the plant has failed: {failure_words(error)}") from None


def _stopped_sequences(bench: DemoBench) -> dict[str, str]:
    """The plant knows only its own physics, so it cannot say that its batch was held or aborted."""
    return {
        block.label or name: state
        for name, block in bench.config.blocks.items()
        if block.kind == "sequence" and (state := bench.panel.state(f"{name}.state")) in ("held", "aborted")
    }


def _daemon_facts(bench: DemoBench, wall_s: float) -> dict[str, str]:
    events = [event for _, event in bench.events]
    alarms = sum(event.kind == "alarm" and event.state == "active" for event in events)
    trips = sum(event.kind == "mode" and event.message.startswith("tripped") for event in events)
    return {
        "Ran": f"{clock(int(bench.time_s))} of plant time in {wall_s:.0f} s, {bench.process.cycle:,} cycles",
        "Alarms": str(alarms),
        "Trips": str(trips),
    }


def _aligned(lines: dict[str, str]) -> str:
    return "\n".join(aligned([("", *line) for line in lines.items()])) + "\n"
