from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgectl.cli.journal_options import refuse_overwriting, report_damage, span_options
from edgectl.cli.options import FILE, controller_arguments, json_option, print_json, state_folder
from edgectl.cli.table import aligned
from edgectl.errors import EdgectlError, InputError

if TYPE_CHECKING:
    from edgectl.journal.compare import Comparison
    from edgectl.journal.replay import Replay

SHOWN_ROWS = 30


@click.command("replay")
@controller_arguments
@click.option(
    "--with", "other_path", metavar="OTHER", type=FILE, help="See what another config would have done."
)
@click.option("-o", "--output", type=FILE, help="With --with: write its signals as a CSV table.")
@span_options
@json_option
def command(
    config_path: Path,
    state_dir: Path | None,
    other_path: Path | None,
    output: Path | None,
    start: str | None,
    end: str | None,
    as_json: bool,
) -> None:
    """Compute the journal again, and name the first cycle and signal that differ."""
    from edgectl.config.load import load_config
    from edgectl.core.controller import Controller
    from edgectl.journal.compare import Comparison
    from edgectl.journal.export import Table
    from edgectl.journal.reader import Reader
    from edgectl.journal.replay import Replay
    from edgectl.journal.times import parse_span
    from edgectl.saving import replacing

    if output and not other_path:
        raise InputError("-o goes with --with; for the recorded signals, use edgectl export")
    reader = Reader(state_folder(config_path, state_dir))
    other = load_config(other_path) if other_path else None
    names = list(Controller(other).table.indices) if other else []
    replay = Replay(reader, config_path, parse_span(start, end), other)
    comparison = Comparison(reader, with_events=other is None)
    with ExitStack() as stack:
        table = None
        if output and other and other_path:
            for kept in (config_path, other_path):
                refuse_overwriting(output, kept, reader)
            table = Table(stack.enter_context(replacing(output)), names, other.controller.cycle_s)
        for replayed in replay:
            comparison.add(replayed)
            if table:
                table.add(replayed.computed)
            if comparison.first and not other:
                break
    (_print_json if as_json else _print_text)(replay, comparison)
    _judge(replay, comparison)


def _print_json(replay: "Replay", comparison: "Comparison") -> None:
    first = comparison.first
    print_json(
        {
            "cycles": comparison.cycles,
            "skipped_cycles": replay.omissions.cycles,
            "gaps": replay.omissions.gaps,
            "refusals": replay.omissions.refusals,
            "first_difference": first and first._asdict(),
            "differences": {
                name: {"cycles": one.cycles, "mean": one.mean, "largest": one.largest}
                for name, one in comparison.departures.items()
            },
        }
    )


def _print_text(replay: "Replay", comparison: "Comparison") -> None:
    omissions = replay.omissions
    for gap in omissions.gaps:
        click.echo(f"Gap, not a difference: nothing was recorded {gap}")
    if omissions.cycles and not omissions.refusals:
        click.echo(f"Skipped {omissions.cycles:,} cycles that have no snapshot before them")
    if comparison.first is None:
        verdict = ": every result is the same" if comparison.cycles else ""
        click.echo(f"Replayed {comparison.cycles:,} cycles{verdict}")
        return
    click.echo(f"First difference: {comparison.first}")
    if replay.other:
        _print_departures(comparison)


def _print_departures(comparison: "Comparison") -> None:
    departures = sorted(comparison.departures.items(), key=lambda item: not item[0].endswith("(written)"))
    rows = [["Signal", "Cycles that differ", "Mean size", "Largest"]]
    for name, one in departures[:SHOWN_ROWS]:
        share = f"{one.cycles:,} ({one.cycles / comparison.cycles:.0%})"
        rows.append([name, share, f"{one.mean:.4g}", f"{one.largest:.4g}"])
    click.echo("\n".join(["", *aligned(rows, right=(1, 2, 3))]))
    if len(departures) > SHOWN_ROWS:
        click.echo(f"and {len(departures) - SHOWN_ROWS} more: see --json")
    click.echo("\nThe readings are the recorded ones: the plant does not answer to the other config's moves.")


def _judge(replay: "Replay", comparison: "Comparison") -> None:
    from edgectl.journal.writer import running_versions

    if first := comparison.first:
        now = running_versions()
        then = next((setup.versions for setup in replay.reader.setups() if setup.run == first.run), {})
        changed = [
            f"{name} {old} (now {now[name]})" for name, old in then.items() if now.get(name, old) != old
        ]
        hint = f"; it was recorded with {', '.join(changed)}" if changed else ""
        raise EdgectlError(f"replay differs at run {first.run}, cycle {first.cycle}, in {first.signal}{hint}")
    if refusals := replay.omissions.refusals:
        raise EdgectlError(
            f"{replay.omissions.cycles:,} cycles could not be replayed:\n" + "\n".join(refusals[:10])
        )
    report_damage(replay.reader)
    if not comparison.cycles:
        raise InputError("the journal has no cycles to replay there")
