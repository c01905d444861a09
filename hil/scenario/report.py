"""The acceptance report: every verdict, what happened, and plots of what was watched."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from edgectl.pages import FAIL, FAINT, Mark, Page
from hil.recording import Recording, clock
from hil.scenario.outcome import Outcome, Verdict
from hil.scenario.results import reason, repeat_command, tally

MOST_POINTS = 1200
MOST_PLOTS = 6
MOST_EVENTS = 200
MARKS: dict[str, Any] = {"pass": "pass", "fail": "fail", "skip": "info"}


def build_page(outcomes: Sequence[Outcome], options: Sequence[str] = ()) -> Page:
    page = Page("Bench report", f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC. The plants are simulated.")
    results = {outcome.result for outcome in outcomes}
    page.verdict("fail" if "fail" in results else "pass" if "pass" in results else "warn", tally(outcomes))
    rows = [[one.name, one.title, _mark(one.result), one.seed, clock(one.plant_s)] for one in outcomes]
    page.table(["Scenario", "What it shows", "Result", "Seed", "Plant time"], rows)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.result != "fail"):
        _add_scenario(page, outcome, options)
    return page


def _mark(result: str) -> Mark:
    return Mark(MARKS[result], result)


def _asked(verdict: Verdict) -> str:
    return (
        verdict.title if verdict.criterion in ("", verdict.title) else f"{verdict.title}: {verdict.criterion}"
    )


def _add_scenario(page: Page, outcome: Outcome, options: Sequence[str]) -> None:
    page.section(outcome.name)
    page.text(outcome.title)
    rows = [[_asked(verdict), _mark(verdict.result), reason(verdict)] for verdict in outcome.verdicts]
    page.table(["Expectation", "Result", "Finding"], rows)
    page.note(f"Config: {outcome.config}")
    page.code(repeat_command(outcome, options))
    recording = outcome.recording
    if not recording:
        return
    for verdict in outcome.verdicts:
        if verdict.around:
            _add_failure(page, outcome, recording, verdict)
    _plot(
        page, outcome, recording, outcome.plotted, slice(None), "The whole run. Dotted lines mark its events."
    )
    log = [(time_s, "bench", text) for time_s, text in outcome.happened]
    log += [
        (time_s, event.kind, f"{event.name} {event.state}: {event.message}")
        for time_s, event in recording.events
    ]
    with page.folded(f"What happened ({len(log)} events)"):
        log.sort(key=lambda row: row[0])
        page.table(["Time", "From", "Event"], [[clock(time_s), *rest] for time_s, *rest in log[:MOST_EVENTS]])


def _add_failure(page: Page, outcome: Outcome, recording: Recording, verdict: Verdict) -> None:
    page.verdict("fail", verdict.title, reason(verdict))
    row, reach = int(recording.time_s.searchsorted(verdict.failed_s or 0.0)), max(60, len(recording) // 20)
    near = slice(max(0, row - reach), row + reach)
    _plot(page, outcome, recording, verdict.names, near, "Around the failure.", verdict.failed_s)
    page.table(verdict.around[0], verdict.around[1:])


def _plot(
    page: Page,
    outcome: Outcome,
    recording: Recording,
    names: list[str],
    rows: slice,
    caption: str,
    failed_s: float | None = None,
) -> None:
    """Values of one unit share an axis, and so do those with the same states."""
    groups: dict[object, list[str]] = {}
    for name in names:
        is_flag = bool(np.isin(np.nan_to_num(recording[name]), (0, 1)).all())
        groups.setdefault(outcome.states.get(name) or outcome.units[name] or is_flag or name, []).append(name)
    shown, time_s = list(groups.items())[:MOST_PLOTS], recording.time_s[rows]
    if not shown:
        return
    unit, unit_s = next(
        (u for u in (("d", 86400), ("h", 3600), ("min", 60)) if time_s[-1] >= 5 * u[1]), ("s", 1)
    )
    height_in = 0.5 + 1.25 * len(shown)
    with page.figure(caption, height_in) as figure:
        # Fixed margins, since a layout engine would measure every label and double the time.
        figure.set_layout_engine(None)
        figure.subplots_adjust(0.1, 0.45 / height_in, 0.78, 1 - 0.08 / height_in, hspace=0.18)
        for axes, (key, group) in zip(
            figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0], shown, strict=True
        ):
            for name in group:
                kept = _extremes(recording[name][rows])
                axes.step(time_s[kept] / unit_s, recording[name][rows][kept], where="post", label=name)
            for event_s in {moment for moment, _ in outcome.happened if time_s[0] < moment <= time_s[-1]}:
                axes.axvline(event_s / unit_s, color=FAINT, linestyle=":")
            if failed_s is not None:
                axes.axvline(failed_s / unit_s, color=FAIL)
            if states := outcome.states.get(group[0]):
                axes.set_yticks(range(len(states)), states, fontsize=8 if len(states) < 7 else 6)
            elif key is True:
                axes.set_yticks([0, 1], ["no", "yes"])
            else:
                axes.locator_params("y", nbins=3)
            axes.set_ylabel(outcome.units[group[0]])
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        axes.set_xlabel(f"Plant time, {unit}")


def _extremes(values: Any) -> Any:
    """The rows to draw: the lowest and highest of each stretch, so that no spike or gap is lost."""
    size = 2 * len(values) // MOST_POINTS
    if size < 3:
        return slice(None)
    whole = len(values) // size * size
    stretches, starts = values[:whole].reshape(-1, size), np.arange(0, whole, size)
    picked = [
        starts + stretches.argmin(axis=1),
        starts + stretches.argmax(axis=1),
        np.arange(whole, len(values)),
    ]
    return np.unique(np.concatenate(picked))
