"""One pass over the journal, and the page that comes of it."""

from collections.abc import Sequence

import numpy as np

from edgectl.config.problems import suggestion
from edgectl.errors import InputError
from edgectl.journal.reader import Reader
from edgectl.journal.times import Span, show_time
from edgectl.pages import Page
from edgectl.report.alarms import Alarms
from edgectl.report.batches import Batches
from edgectl.report.capability import Capability, Spec
from edgectl.report.coverage import Coverage
from edgectl.report.lab import SoftSensors
from edgectl.report.loops import Loops
from edgectl.report.readings import Filters, Inputs
from edgectl.report.section import Finding, duration
from edgectl.report.shadow import Shadow
from edgectl.report.stretch import stretches
from edgectl.report.tallies import TimeAxis
from edgectl.report.valves import Valves

URGENCY = ("fail", "warn", "pass", "info")
EVENTS_AT_ONCE = 2000


class Report:
    def __init__(self, reader: Reader, span: Span, specs: Sequence[Spec] = ()) -> None:
        axis = _time_axis(reader, span, specs)
        alarms, coverage = Alarms(axis), Coverage(axis)
        self.sections = [
            *(Loops(axis), Valves(axis), Shadow(axis), Batches(axis, specs), Capability(axis, specs)),
            *(SoftSensors(axis), alarms, Filters(axis), Inputs(axis), coverage),
        ]
        # A reading of 1e300 from a broken sensor makes its own figures infinite, and harms no others.
        with np.errstate(all="ignore"):
            for stretch in stretches(reader.chunks(from_s=span.from_s, to_s=span.to_s)):
                for section in self.sections:
                    section.add(stretch)
        if not coverage.cycles:
            raise _nothing_there(reader)
        # Only in the same run: a restart may drop an alarm without an event.
        alarms.add_earlier(reader.events((alarms.first_run, 0), to_s=span.from_s, at_once=EVENTS_AT_ONCE))
        alarms.add_events(reader.events(from_s=span.from_s, to_s=span.to_s, at_once=EVENTS_AT_ONCE))
        self.figures = {section.key: section.figures() for section in self.sections}
        findings = [one for section in self.sections for one in section.findings(self.figures[section.key])]
        if reader.damaged:
            findings.append(
                Finding("fail", "Damaged parts of the journal are left out:", "; ".join(reader.damaged[:5]))
            )
        self.findings = sorted(findings, key=lambda finding: URGENCY.index(finding.level))

    def page(self) -> Page:
        coverage = self.figures["coverage"]
        name = f"{coverage['label']} ({coverage['name']})" if coverage["label"] else coverage["name"]
        page = Page(
            name, f"Control report, {show_time(coverage['from_s'])} to {show_time(coverage['to_s'])} UTC"
        )
        page.facts(
            {
                "Recorded": duration(coverage["recorded_s"]),
                "Cycles": coverage["cycles"],
                "Missed cycles": coverage["missed_cycles"],
                "Runs": coverage["runs"],
                "Reloads": coverage["reloads"],
                "Alarms": self.figures["alarms"]["count"],
            }
        )
        for finding in self.findings or [Finding("pass", "Nothing stands out.")]:
            page.verdict(*finding)
        for section in self.sections:
            if figures := self.figures[section.key]:
                page.section(section.title)
                section.draw(page, figures)
        return page


def _time_axis(reader: Reader, span: Span, specs: Sequence[Spec]) -> TimeAxis:
    names: set[str] = set()
    longest_cycle_s = 0.0
    for setup in reader.setups(*span):
        names.update(setup.names)
        longest_cycle_s = max(longest_cycle_s, setup.cycle_s)
    wall_range = reader.wall_range(*span)
    if wall_range is None:
        raise _nothing_there(reader)
    for name in (name for spec in specs for name in (spec.signal, spec.when) if name and name not in names):
        raise InputError(f"no signal in the journal is named {name!r}; {suggestion(name, sorted(names))}")
    return TimeAxis(*wall_range, longest_cycle_s)


def _nothing_there(reader: Reader) -> InputError:
    wall_range = reader.wall_range()
    if wall_range is None:
        return InputError(f"{reader.path} holds no cycles yet")
    start, end = map(show_time, wall_range)
    return InputError(
        f"the journal has no cycles that can be read in that span; it runs from {start} to {end} UTC"
    )
