"""The tables and charts that compare batches."""

from math import nan
from typing import Any

import numpy as np

from edgectl.journal.times import show_time
from edgectl.pages import COLOURS, FAINT, INK, Page, format_number
from edgectl.report.batch import Batch
from edgectl.report.capability import cpk_mark
from edgectl.report.section import Figures, duration, flagged, legend, titled

WHOLE_BATCH_ROWS = {"While held": "held_s", "Whole batch": "duration_s"}


def draw_phases(page: Page, batches: list[Batch]) -> None:
    phases = list(
        dict.fromkeys(name for batch in reversed(batches) if batch.comparable for name in batch.phase_s)
    )
    phases += dict.fromkeys(name for batch in batches for name in batch.phase_s if name not in phases)
    layers = [(name, [batch.phase_s.get(name, 0.0) for batch in batches]) for name in phases]
    with page.figure("The time that each batch spent in each phase.", height_in=2.8) as figure:
        axes, below = figure.subplots(), np.zeros(len(batches))
        for place, (name, seconds) in enumerate([*layers, ("held", [batch.held_s for batch in batches])]):
            minutes = np.array(seconds) / 60
            style: dict[str, Any] = {
                "color": COLOURS[place % len(COLOURS)],
                "alpha": 0.85 if place < len(COLOURS) else 0.45,
            }
            if place == len(layers):
                style = {"color": "white", "edgecolor": INK, "hatch": "////", "linewidth": 0}
            if minutes.any():
                axes.bar(range(len(batches)), minutes, bottom=below, label=name, **style)
            below += minutes
        labelled = range(0, len(batches), 1 + len(batches) // 21)
        axes.set_xticks(labelled, [str(batches[place].number) for place in labelled])
        axes.set(xlabel="batch", ylabel="min", xlim=(-0.7, max(len(batches), 8) - 0.3))
        axes.grid(axis="x", visible=False)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)


def draw_profiles(page: Page, batches: list[Batch], units: dict[str, str]) -> None:
    names = list(batches[-1].profiles)
    if not names:
        return
    rows = (len(names) + 1) // 2
    with page.figure("The latest batches, laid over each other.", height_in=2.3 * rows) as figure:
        for place, name in enumerate(names):
            axes = figure.add_subplot(rows, min(2, len(names)), place + 1)
            for batch in (batch for batch in batches if name in batch.profiles):
                age_s, values = batch.profiles[name].points.T
                latest = {"color": COLOURS[0], "label": f"batch {batch.number}"}
                axes.plot(
                    age_s / 60,
                    values,
                    **latest if batch is batches[-1] else {"color": FAINT, "linewidth": 0.7},
                )
            axes.set(title=titled(name, units[name]), xlabel="min")
        legend(axes)


def list_spreads(page: Page, sequence: Figures, units: dict[str, str]) -> None:
    def times(spread: Figures) -> list[str]:
        return [duration(spread[key]) for key in ("mean", "sd", "least", "most")]

    def shown(spread: Figures | None) -> str:
        return f"{format_number(spread['mean'])} ± {format_number(spread['sd'], 2)}" if spread else "–"

    ends = sequence["phase_ends"]
    signals = list(dict.fromkeys(name for values in ends.values() for name in values))
    rows = [
        [phase, *times(spread), *(shown(ends[phase].get(name)) for name in signals)]
        for phase, spread in sequence["phases_s"].items()
    ]
    rows += [[label, *times(sequence[key]), *[""] * len(signals)] for label, key in WHOLE_BATCH_ROWS.items()]
    page.table(
        ["Phase", "Mean", "SD", "Shortest", "Longest", *(titled(name, units[name]) for name in signals)],
        rows,
        f"Of the complete batches that were recorded whole ({sequence['duration_s']['batches']:,}). "
        "Signals are as each phase ended: mean ± SD.",
    )
    if totals := sequence["totals"]:
        rows = [[titled(name, units[name]), *list(spread.values())[1:]] for name, spread in totals.items()]
        page.table(["Total in a batch", "Mean", "SD", "Least", "Most"], rows)


def list_batches(page: Page, batches: list[Batch], units: dict[str, str]) -> None:
    model = max(batches, key=lambda batch: (batch.comparable, batch.start_s))
    main_phase = max(model.phase_s, key=model.phase_s.__getitem__, default="")
    signals = list(model.phase_ends.get(main_phase, ()))
    header = ["Batch", "Start (UTC)", "Outcome", "Duration", "Held"]
    header += [titled(name, units[name]) for name in model.amounts]
    header += [f"{name} after {main_phase}" for name in signals]
    header += [f"Cpk of {spec.signal}" for spec in model.quality]
    rows = [
        [
            *(one["batch"], show_time(one["start_s"])[:-3]),
            flagged(one["outcome"] + ("" if one["whole"] else ", in part"), one["outcome"] == "aborted"),
            *(duration(one["duration_s"]), duration(one["held_s"])),
            *map(one["totals"].get, model.amounts),
            *map(one["phase_ends"].get(main_phase, {}).get, signals),
            *(cpk_mark(one["cpk"].get(spec.name, nan)) for spec in model.quality),
        ]
        for one in (batch.figures() for batch in reversed(batches))
    ]
    page.table(header, rows)
