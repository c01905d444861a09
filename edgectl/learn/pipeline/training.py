"""Training from start to end: choose the columns, prepare, fit, score, fit on all rows, check and save."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from edgectl.data.table import Indices, Progress, Table, cut_between_batches
from edgectl.errors import InputError
from edgectl.learn.method import FitResult, Job, Method, PredictorMethod, SeriesMethod
from edgectl.learn.numerics.samples import Samples, WindowLayout, make_samples
from edgectl.learn.pipeline.columns import choose_columns, continuing
from edgectl.learn.pipeline.preparation import Preparation
from edgectl.models.card import MAX_LAGS, Card, Variable
from edgectl.models.store import npz_bytes, read_model
from edgectl.saving import replacing
from edgectl.wording import counted

if TYPE_CHECKING:
    from edgectl.learn.pipeline.scoring import Evaluation

MIN_SAMPLES = 4
MIN_SAMPLES_TO_SCORE = 10
# Windows of more numbers than this (240 MB) are thinned evenly.
MAX_CELLS = 30_000_000
MAX_WINDOW = 20_000
# What `retrain` repeats of the preparation. The rest concerns the files, and not the plant.
REPEATED_STEPS = {"where", "trim", "steady", "steady_rows", "spikes", "sigma"}


@dataclass
class Trained:
    """A checked model that is not saved yet, and all that is known of it."""

    content: bytes
    card: Card
    outcome: FitResult
    table: Table  # As prepared. Its notes say what was dropped, and why.
    evaluations: list["Evaluation"] = field(default_factory=list)
    samples: Samples | None = None

    def save(self, path: str | PathLike[str]) -> None:
        with replacing(Path(path)) as file:
            file.write(self.content)

    def save_report(self, path: str | PathLike[str], source: str = "") -> None:
        from edgectl.learn.pipeline.report import report_page

        report_page(self.card, self.outcome, self.table, self.evaluations, source).save(Path(path))

    def warnings(self) -> list[str]:
        verdicts = [evaluation.verdict() for evaluation in self.evaluations]
        return [*(verdict.text for verdict in verdicts if verdict.level != "pass"), *self.outcome.warnings()]

    def summary(self) -> dict[str, Any]:
        """What `train --json` prints."""
        card = self.card
        summary: dict[str, Any] = {
            "method": card.method,
            "inputs": list(card.input_names),
            "targets": [target.name for target in card.targets],
            "lags": card.lags,
            "sample_period_s": card.sample_period_s,
            "rows": len(self.table),
            "training_rows": card.training_rows,
            "scores": card.scores,
        }
        if self.evaluations:
            summary["scoring_rows"] = len(self.evaluations[0].rows)
            for key, find in EVALUATION_KEYS.items():
                summary[key] = {each.target.name: find(each) for each in self.evaluations}
        return {
            **summary,
            "notes": list(self.table.notes),
            "warnings": self.warnings(),
            **self.outcome.summary(),
        }


EVALUATION_KEYS: dict[str, Callable[["Evaluation"], Any]] = {
    "baselines": lambda each: each.baselines,
    "band": lambda each: None if each.target.categories else each.band,
    "verdict": lambda each: each.verdict().model_dump(),
    "importances": lambda each: each.importances,
    "confusion": lambda each: each.confusion().tolist() if each.target.categories else None,
}


def train(
    method: Method,
    table: Table,
    *,
    target: str | Sequence[str] = (),
    inputs: Sequence[str] | None = None,
    lags: int | None = None,
    preparation: Preparation | None = None,
    test_share: float = 0.2,
    refit: bool = True,
    band: float | None = None,
    update: str | PathLike[str] | None = None,
    seed: int = 0,
    progress: Progress = lambda doing, done: None,
) -> Trained:
    """Fit on the earlier rows and score on the last `test_share`; then, with `refit`, fit again on all.

    `band` is the error that counts as in band: by default half the target's standard deviation.
    `update` names an earlier model to carry on from. Raises InputError if the data cannot serve.
    """
    if not 0 <= test_share <= 0.9 or not 0 <= (lags or 0) <= MAX_LAGS:
        raise InputError(f"--test-share must be from 0 to 0.9, and --lags from 0 to {MAX_LAGS:,}")
    if band is not None and not 0 < band < np.inf:
        raise InputError("--band must be above zero")
    preparation = preparation or Preparation()
    targets = (target,) if isinstance(target, str) else tuple(target)
    job = Job(tuple(inputs or ()), targets, lags, seed, test_share, bool(inputs), None, progress)
    if update is not None:
        job = continuing(job, method, read_model(Path(update)))
        card = job.earlier and job.earlier.card
        assert card
        kept = {"hold_s": preparation.hold_s or card.hold_s}
        preparation = preparation.model_copy(
            update=kept | ({"period_s": card.sample_period_s} if card.lags else {})
        )
    table, job = choose_columns(method, preparation.shape(table), job, preparation)
    table = preparation.select(table, job.inputs)
    # Threads would make the last digits depend on the number of cores, and take them from a running daemon.
    with threadpool_limits(1):
        if isinstance(method, PredictorMethod):
            return _train_predictor(method, table, job, preparation, refit, band)
        assert isinstance(method, SeriesMethod)
        return _train_series(method, table, job, preparation)


def _train_series(method: SeriesMethod, table: Table, job: Job, preparation: Preparation) -> Trained:
    table = preparation.clean(table, job.inputs + job.targets, len(table.split(job.test_share)[0]))
    fit = method.fit(table, job)
    facts = {"batch_column": table.batch_column, "hold_s": preparation.hold_s, "verdict": fit.verdict()}
    card = fit.card.model_copy(update=facts)
    return Trained(npz_bytes(card, fit.arrays), card, fit, table)


def _train_predictor(
    method: PredictorMethod, table: Table, job: Job, preparation: Preparation, refit: bool, band: float | None
) -> Trained:
    # They load onnx, which is slow, and of no use to an .npz model.
    from edgectl.learn.pipeline.export import checked_onnx, make_card
    from edgectl.learn.pipeline.scoring import evaluate

    earlier = job.earlier.card if job.earlier else None
    inputs = earlier.inputs if earlier else table.variables(job.inputs)
    layout = WindowLayout(inputs, method.default_lags(table, job) if job.lags is None else job.lags)
    if layout.width > MAX_WINDOW:
        raise InputError(
            f"{len(inputs)} inputs at {layout.lags} lags are over {MAX_WINDOW:,} numbers: use fewer, or a "
            "longer --period"
        )
    targets = earlier.targets if earlier else table.variables(job.targets)
    names = job.inputs + job.targets

    def cleaned(before_row: int | None) -> tuple[Table, Samples]:
        clean = preparation.clean(table, names, before_row)
        return clean, samples if clean is table else _samples(clean, layout, targets)

    samples = _samples(table, layout, targets)
    scoring = samples.take(_scoring_rows(samples, table, job.test_share, method.classifies))
    evaluations: list[Evaluation] = []
    if len(scoring):
        clean, usable = cleaned(None if method.classifies else int(scoring.rows[0]))
        used = usable.take(_as_slice(np.flatnonzero(~np.isin(usable.rows, scoring.rows))))
        fit = method.fit(used, job)
        job.progress("Scoring", 0.0)
        evaluations = evaluate(fit, used, scoring, table, band, job.seed)
    if refit or not evaluations:
        clean, used = cleaned(None)
        fit = method.refit(fit, used, job) if evaluations else method.fit(used, job)
    clean = clean.noting(*_sample_notes(table, samples, bool(evaluations)))
    card = make_card(method, fit, used, clean, evaluations, earlier, preparation)
    recipe = {
        "method": method.model_dump(mode="json", exclude_defaults=True),
        "preparation": preparation.model_dump(mode="json", exclude_defaults=True, include=REPEATED_STEPS),
        "band": band,
        "seed": job.seed,
    }
    card = card.model_copy(update={"recipe": (earlier and earlier.recipe) or recipe})
    return Trained(checked_onnx(fit, card, used), card, fit, clean, evaluations, used)


def _samples(table: Table, layout: WindowLayout, targets: tuple[Variable, ...]) -> Samples:
    samples = make_samples(table, layout, targets, MAX_CELLS)
    if len(samples) >= MIN_SAMPLES:
        return samples
    counts = {
        variable.name: int(np.isfinite(table[variable.name].coded_as(variable)).sum())
        for variable in (*targets, *layout.inputs)
    }
    emptiest = min(counts, key=counts.__getitem__)
    history = f", and {layout.lags} rows before them with no gap" if layout.lags else ""
    hint = f": {emptiest!r} has only {counts[emptiest]:,} values" if counts[emptiest] < len(table) else ""
    raise InputError(
        f"too little to learn from: {len(samples)} of {len(table):,} rows have the target and every "
        f"input{history}{hint}"
    )


def _scoring_rows(samples: Samples, table: Table, share: float, by_class: bool) -> Indices | slice:
    """The last rows; for a classifier the last of each class, because such files are often sorted by it."""
    if not share or len(samples) < MIN_SAMPLES_TO_SCORE:
        return slice(0)
    if by_class:
        members = (np.flatnonzero(samples.y[:, 0] == label) for label in np.unique(samples.y))
        return np.sort(np.concatenate([rows[max(1, round(len(rows) * (1 - share))) :] for rows in members]))
    batches = np.cumsum(table.batch_starts)[samples.rows]
    cut = cut_between_batches(np.flatnonzero(np.diff(batches, prepend=0)), round(len(samples) * (1 - share)))
    return slice(min(max(cut, MIN_SAMPLES), len(samples) - 2), None)


def _as_slice(rows: Indices) -> Indices | slice:
    """A slice where the rows allow it, since that copies nothing."""
    if len(rows) < MIN_SAMPLES:
        raise InputError(f"only {len(rows)} rows are left to fit on")
    return slice(len(rows)) if rows[-1] == len(rows) - 1 else rows


def _sample_notes(table: Table, samples: Samples, scored: bool) -> list[str]:
    notes = []
    with_target = int(np.isfinite(table.matrix(samples.targets)).all(axis=1).sum())
    if with_target < len(table):
        notes.append(f"{with_target:,} of {len(table):,} rows have the target, which is never filled in.")
    if len(samples) == MAX_CELLS // samples.layout.width < with_target:
        notes.append(f"To bound memory, {len(samples):,} evenly spread rows of {with_target:,} are used.")
    elif len(samples) < with_target:
        history = f", or the {counted(samples.layout.lags, 'row')} before" if samples.layout.lags else ""
        notes.append(f"Left out {counted(with_target - len(samples), 'row')} for lack of an input{history}.")
    if samples.layout.lags and table.period_s is None:
        notes.append(
            "The time from row to row is not known, so the daemon will take the lags one cycle apart. "
            "If that is wrong, give --period."
        )
    if not scored:
        notes.append("No rows were kept back, so the model is not scored.")
    return notes
