import codecs
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from edgectl.cli.journal_options import refuse_overwriting, report_damage, span_options
from edgectl.cli.options import DURATION, controller_arguments, state_folder
from edgectl.errors import InputError


@click.command("export")
@controller_arguments
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="The CSV file, or - for standard output.",
)
@span_options
@click.option("--signals", metavar="A,B", help="Only these, in this order. * matches any part of a name.")
@click.option("--every", "every_s", type=DURATION, help="Only the first cycle of each period, such as 10s.")
@click.option("--good-only", is_flag=True, help="Leave substituted values empty too.")
@click.option("--events", is_flag=True, help="Alarms, mode changes, commands and phases in place of signals.")
@click.option("--bom", is_flag=True, help="Mark the file as UTF-8, which Excel needs to show Chinese text.")
def command(
    config_path: Path,
    state_dir: Path | None,
    output: Path,
    start: str | None,
    end: str | None,
    signals: str | None,
    every_s: float | None,
    good_only: bool,
    events: bool,
    bom: bool,
) -> None:
    """Write the journal as a CSV table."""
    from edgectl.journal.export import export_events, export_signals
    from edgectl.journal.reader import Reader
    from edgectl.journal.times import parse_span
    from edgectl.saving import replacing

    if events and (signals or every_s or good_only):
        raise InputError("--signals, --every and --good-only do not go with --events")
    if output.suffix.lower() in (".xlsx", ".xls"):
        raise InputError(f"the table is CSV, which a spreadsheet opens only as {output.with_suffix('.csv')}")
    span = parse_span(start, end)
    patterns = (signals or "").replace(",", " ").split()
    reader = Reader(state_folder(config_path, state_dir))
    refuse_overwriting(output, config_path, reader)
    if reader.extent() is None:
        raise InputError(f"{reader.path} holds no cycles yet")

    with nullcontext(sys.stdout.buffer) if str(output) == "-" else replacing(output) as file:
        file.write(codecs.BOM_UTF8 if bom else b"")
        if events:
            count = export_events(reader, file, span)
        else:
            count = export_signals(reader, file, span, patterns, every_s or 0.0, good_only)
    click.echo(f"Wrote {count:,} {'events' if events else 'rows'} to {output}", err=True)
    report_damage(reader)
