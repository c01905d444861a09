"""The HTML report that is saved beside a model."""

from typing import TYPE_CHECKING

import numpy as np

from edgectl.learn import plots
from edgectl.pages import Mark, Page
from firmware_io.schema import format_duration

if TYPE_CHECKING:
    from edgectl.learn.scoring import Evaluation
    from edgectl.learn.training import Trained

HEADLINES = {"pass": "Better than a constant.", "warn": "A simpler model does better.", "fail": "No good."}
MOST_TARGETS_DRAWN = 6


def report_page(trained: "Trained", source: str = "") -> Page:
    card = trained.card
    subject = ", ".join(target.name for target in card.targets[:6]) or "A model"
    page = Page(f"{subject}: edgectl train {card.method}", f"From {source}" if source else "")
    for evaluation in trained.evaluations:
        level, text = evaluation.verdict()
        page.verdict(level, HEADLINES[level], text)
    for warning in trained.outcome.warnings():
        page.verdict("warn", "Take care.", warning)
    page.facts(
        {
            "Rows read": len(trained.table),
            "Rows fitted": card.training_rows,
            "Inputs": len(card.inputs),
            "Lags": card.lags,
            "Sample period": format_duration(card.sample_period_s) if card.sample_period_s else None,
        }
    )
    for place, evaluation in enumerate(trained.evaluations):
        _scores(page, evaluation, trained, drawn=place < MOST_TARGETS_DRAWN)
    if lines := trained.outcome.lines():
        page.section("The model")
        page.code("\n".join(lines))
    trained.outcome.report(page)
    _data(page, trained)
    return page


def _scores(page: Page, evaluation: "Evaluation", trained: "Trained", drawn: bool) -> None:
    target = evaluation.target
    page.section(f"Scores for {target.name}")
    page.table(*evaluation.table())
    which = "the last of each class" if target.categories else "the last in time"
    band = (
        "" if target.categories else f" In band is within ±{evaluation.band:g} {target.unit}".rstrip() + "."
    )
    page.note(f"On {len(evaluation.rows):,} rows, {which}, which neither the fit nor any cleaning saw.{band}")
    if not drawn:
        return
    if target.categories:
        plots.confusion(page, evaluation)
    else:
        plots.against_actual(page, evaluation, trained.table)
    plots.importances(page, evaluation)


def _data(page: Page, trained: "Trained") -> None:
    card, table = trained.card, trained.table
    page.section("The data")
    if table.notes:
        page.bullets(table.notes)
    targets = [target for target in card.targets if target.name not in card.input_names]
    page.table(
        ["Column", "Role", "Unit", "Lowest", "Highest", "Missing, %", "Categories"],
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
    if trained.samples is not None:
        page.note("The daemon raises an alarm when an input leaves its training range.")
    names = [
        each.name for each in (*targets, *card.inputs) if not each.categories and each.name in table.columns
    ]
    plots.correlations(page, table, names)


def _missing(values: np.ndarray) -> float | Mark:
    share = round(100 * float(np.isnan(values).mean()), 1)
    return Mark("warn", share) if share > 20 else share
