"""The HTML report that is saved beside a model, and its charts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.cells import cell_len

from edgectl.data.table import Table
from edgectl.learn.method import Fit, FitResult
from edgectl.learn.numerics.samples import evenly
from edgectl.models.card import Card
from edgectl.report.page import COLOURS, FAINT, INK, Mark, Page, bar_chart, short
from firmware_io.schema import format_duration

if TYPE_CHECKING:
    from edgectl.learn.pipeline.scoring import Evaluation

HEADLINES = {"pass": "Better than a constant.", "warn": "A weak model.", "fail": "Not usable."}
METHOD_TITLES = {
    "auto": "Soft sensor",
    "elm": "Extreme learning machine",
    "mlp": "Multilayer perceptron",
    "stepwise": "Stepwise regression",
    "bayesnet": "Bayesian network",
    "pnn": "Probabilistic neural network",
    "filter": "Filter",
    "dynamics": "Process model",
}
MOST_TARGETS_DRAWN = 6

MOST_POINTS = 2000
MOST_BARS = 25
MOST_CORRELATED = 24


def report_page(
    card: Card, outcome: FitResult, table: Table, evaluations: list["Evaluation"], source: str
) -> Page:
    subject = ", ".join(target.name for target in card.targets[:6]) or "the data"
    page = Page(
        f"{METHOD_TITLES.get(card.method, 'Model')} for {subject}",
        f"Made by edgectl train {card.method}" + (f" from {source}" if source else ""),
    )
    for evaluation in evaluations:
        verdict = evaluation.verdict()
        page.verdict(verdict.level, HEADLINES[verdict.level], verdict.text)
    for warning in outcome.warnings():
        page.verdict("warn", "Take care.", warning)
    page.facts(
        {
            "Rows read": len(table),
            "Training rows": card.training_rows,
            "Inputs": len(card.inputs),
            "Past samples used (lags)": card.lags,
            "Sample period": format_duration(card.sample_period_s) if card.sample_period_s else None,
        }
    )
    for index, evaluation in enumerate(evaluations):
        _scores(page, evaluation, table, drawn=index < MOST_TARGETS_DRAWN)
    if lines := outcome.report_lines():
        page.section("The model")
        page.code("\n".join(lines))
    outcome.report(page)
    _data(page, card, table, watches_ranges=isinstance(outcome, Fit))
    return page


def _scores(page: Page, evaluation: "Evaluation", table: Table, drawn: bool) -> None:
    target = evaluation.target
    page.section(f"Scores for {target.name}")
    page.table(*evaluation.table())
    which = "of each class" if target.categories else "in time"
    width = f"±{evaluation.band:g} {target.unit}".rstrip()
    page.note(
        f"The test rows are the last {which}, {len(evaluation.rows):,} in all. They were not cleaned, and "
        "the scored model was not trained on them."
        + ("" if target.categories else f" An error within {width} is in band.")
    )
    if not drawn:
        return
    if target.categories:
        confusion(page, evaluation)
    else:
        against_actual(page, evaluation, table)
    importances(page, evaluation)


def _data(page: Page, card: Card, table: Table, watches_ranges: bool) -> None:
    page.section("The data")
    if table.notes:
        page.bullets(table.notes)
    targets = [target for target in card.targets if target.name not in card.input_names]
    page.table(
        ["Column", "Role", "Unit", "Minimum", "Maximum", "Missing, %", "Categories"],
        (
            [
                each.name,
                role,
                each.unit,
                each.low,
                each.high,
                _missing(table[each.name].values),
                ", ".join(each.categories),
            ]
            for role, variables in (("target", targets), ("input", card.inputs))
            for each in variables
            if each.name in table.columns
        ),
    )
    if watches_ranges:
        page.note("The daemon raises an alarm when an input leaves its training range.")
    names = [
        each.name for each in (*targets, *card.inputs) if not each.categories and each.name in table.columns
    ]
    correlations(page, table, names)


def _missing(values: np.ndarray) -> float | Mark:
    share = round(100 * float(np.isnan(values).mean()), 1)
    return Mark("warn", share) if share > 20 else share


def against_actual(page: Page, evaluation: "Evaluation", table: Table) -> None:
    shown = evenly(len(evaluation.rows), MOST_POINTS)
    rows, actual, predicted = evaluation.rows[shown], evaluation.actual[shown], evaluation.predicted[shown]
    target, band = evaluation.target, evaluation.band
    unit = f", {target.unit}" if target.unit and target.unit not in target.name else ""
    positions, label = _time_axis(table, rows)
    # A line is not drawn across a gap.
    breaks = (
        np.flatnonzero(
            np.diff(np.cumsum(table.steps)[rows]) > 10 * np.median(np.diff(rows, prepend=rows[0] - 1))
        )
        + 1
    )
    style: dict[str, Any] = {"marker": "o" if len(rows) < 100 else None, "markersize": 3}
    with page.figure("The test rows in order. The grey area is the error band.", height_in=4.2) as figure:
        above, below = figure.subplots(2, sharex=True, height_ratios=[2.2, 1])
        positions = np.insert(positions, breaks, positions[breaks])
        above.plot(
            positions, np.insert(actual, breaks, np.nan), color=INK, linewidth=1, label="Actual", **style
        )
        above.plot(
            positions, np.insert(predicted, breaks, np.nan), color=COLOURS[1], label="Predicted", **style
        )
        above.set(title=target.name + unit)
        above.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
        below.axhspan(-band, band, color=FAINT, alpha=0.25, linewidth=0)
        below.plot(positions, np.insert(predicted - actual, breaks, np.nan), linewidth=0.9, **style)
        below.set(title="Error (predicted − actual)", xlabel=label)
    with page.figure(
        "Points on the diagonal are exact. Errors should show no pattern, and centre on zero."
    ) as figure:
        parity, residuals, histogram = figure.subplots(1, 3)
        dots: dict[str, Any] = {
            "s": 16 if len(rows) < 200 else 6,
            "alpha": 0.55,
            "linewidths": 0,
            "rasterized": len(rows) > 300,
        }
        parity.scatter(actual, predicted, **dots)
        parity.axline((actual[0], actual[0]), slope=1, color=INK, linewidth=0.8)
        parity.set(title="Predicted against actual", xlabel="Actual", ylabel="Predicted")
        residuals.scatter(predicted, predicted - actual, **dots)
        residuals.axhline(0, color=INK, linewidth=0.8)
        residuals.set(title="Residuals", xlabel="Predicted", ylabel="Error")
        errors = evaluation.predicted - evaluation.actual
        reach = float(np.abs(errors).max()) or 1.0
        histogram.hist(errors, bins=min(41, 5 + 2 * (len(errors) // 10)), range=(-reach, reach))
        histogram.set(title="Histogram of the errors", xlabel="Error", ylabel="Rows")


def _time_axis(table: Table, rows: np.ndarray) -> tuple[np.ndarray, str]:
    if table.times_s is None or (np.diff(table.times_s[rows]) <= 0).any():
        return rows + 1, "Row"
    if table.dated:
        return (table.times_s[rows] * 1e3).astype("M8[ms]"), "UTC" if table.timezone else ""
    return table.times_s[rows], "Seconds"


def importances(page: Page, evaluation: "Evaluation") -> None:
    ranked = sorted(evaluation.importances.items(), key=lambda item: -item[1])[:MOST_BARS]
    error = "misclassification rate" if evaluation.target.categories else "RMSE"
    caption = (
        f"Permutation importance: how much the {error} grows when an input's values are shuffled. It shows "
        "which inputs the model uses, and does not prove a cause."
    )
    with bar_chart(page, caption, [name for name, _ in ranked]) as axes:
        axes.barh(range(len(ranked)), [growth for _, growth in ranked])
        axes.set(title="Importance of the inputs")


def confusion(page: Page, evaluation: "Evaluation") -> None:
    counts, labels = evaluation.confusion(), evaluation.target.categories
    side_in = min(9.0, 2.4 + 0.45 * len(labels))
    with page.figure(
        "The confusion matrix: rows on the diagonal are right.", side_in - 0.4, side_in
    ) as figure:
        axes = figure.subplots()
        _heat_map(
            axes,
            counts / np.maximum(counts.sum(axis=1, keepdims=True), 1),
            counts.astype(str),
            labels,
            "Blues",
            0,
        )
        axes.set(xlabel="Predicted", ylabel="Actual")


def correlations(page: Page, table: Table, names: Sequence[str]) -> None:
    """Of many columns, those that go most with the first."""
    if len(names) < 2:
        return
    rows = evenly(len(table), 20_000)
    frame = pd.DataFrame({name: table[name].values[rows] for name in names})
    if len(names) > MOST_CORRELATED:
        with np.errstate(all="ignore"):
            strongest = frame.corrwith(frame[names[0]]).abs().nlargest(MOST_CORRELATED).index
        frame = frame[[name for name in names if name in strongest]]
    matrix, side_in = frame.corr().to_numpy(), min(10.0, 2.6 + 0.38 * frame.shape[1])
    texts = np.array(
        [
            [f"{value:.2f}".replace("0.", ".").replace("1.00", "1").replace("nan", "") for value in row]
            for row in matrix
        ]
    )
    with page.figure("Pearson correlations of the columns, without lags.", side_in - 0.5, side_in) as figure:
        _heat_map(figure.subplots(), matrix, texts, list(frame.columns), "RdBu_r", -1)


def _heat_map(
    axes: Any, shades: np.ndarray, texts: np.ndarray, labels: Sequence[str], colours: str, low: float
) -> None:
    positions = range(len(labels))
    axes.pcolormesh(
        positions, positions, shades, cmap=colours, vmin=low, vmax=1, edgecolors="white", linewidth=0.5
    )
    slanted = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(cell_len, labels)) > 4 else {}
    )
    axes.set_xticks(positions, map(short, labels), **slanted)
    axes.set_yticks(positions, map(short, labels))
    axes.invert_yaxis()
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if len(labels) <= 14:
        for (row, column), text in np.ndenumerate(texts):
            colour = "white" if abs(shades[row, column]) > 0.6 else INK
            axes.text(column, row, text, ha="center", va="center", fontsize=8, color=colour, in_layout=False)
    else:
        axes.figure.colorbar(axes.collections[0], shrink=0.5)
