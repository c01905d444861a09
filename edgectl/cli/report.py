from pathlib import Path

import click

from edgectl.cli.journal_options import refuse_overwriting, report_damage, span_options
from edgectl.cli.options import FILE, controller_arguments, json_option, print_json, state_folder
from edgectl.errors import InputError, needs_extra


@click.command("report")
@controller_arguments
@click.option("-o", "--output", type=FILE, help="The HTML file.")
@span_options
@click.option(
    "--spec",
    "specs",
    metavar="SIGNAL=LOW:HIGH",
    multiple=True,
    help="Limits for Cpk, besides those of statistics blocks. One may be left out. Repeat for more signals.",
)
@click.option("--when", metavar="SIGNAL", help="Apply each --spec only while this signal is true.")
@json_option
def command(
    config_path: Path,
    state_dir: Path | None,
    output: Path | None,
    start: str | None,
    end: str | None,
    specs: tuple[str, ...],
    when: str | None,
    as_json: bool,
) -> None:
    """Report on loops, valves, shadow proposals, batches, capability and alarms, from the journal."""
    if not (output or as_json):
        raise InputError("give -o FILE.html, or --json for the figures alone")
    if when and not specs:
        raise InputError("--when goes with --spec")
    from edgectl.journal.reader import Reader
    from edgectl.journal.times import parse_span

    with needs_extra("report"):
        from edgectl.report.capability import parse_spec
        from edgectl.report.whole import Report

    reader = Reader(state_folder(config_path, state_dir))
    if output:
        refuse_overwriting(output, config_path, reader)
    report = Report(reader, parse_span(start, end), [parse_spec(text, when) for text in specs])
    if output:
        report.page().save(output)
        click.echo(f"Wrote {output}", err=True)
    if as_json:
        print_json({**report.figures, "findings": [finding._asdict() for finding in report.findings]})
    else:
        for finding in report.findings:
            click.echo(f"{finding.level:4}  {finding.headline} {finding.detail}".rstrip())
    report_damage(reader)
