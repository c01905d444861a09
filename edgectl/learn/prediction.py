"""Running a saved model over a table, row by row, with the code that the daemon runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from edgectl.errors import InputError
from edgectl.learn.sampling import SAME_PERIOD, held, resampled, sample_rows
from edgectl.learn.table import Column, Floats, Indices, Table
from edgectl.models.card import Card, Variable
from edgectl.models.predictor import Predictor
from edgectl.models.store import StoredModel, read_model


def predict(
    model: str | PathLike[str] | StoredModel,
    table: Table,
    *,
    inputs: Sequence[str] | None = None,
    hold_s: float | None = None,
    progress: Callable[[str, float], None] = lambda doing, done: None,
) -> Table:
    """A table with the same rows and a column for each output, NaN where there is no result.

    `inputs` names the columns in the model's order. By default they are those on its card; for a model with
    no card, all of the table's.
    """
    stored = model if isinstance(model, StoredModel) else read_model(Path(model))
    card = stored.card
    if card is None:
        names = list(inputs or table.columns)
        predictor = Predictor(stored.content, len(names))
        _check_count(names, predictor.inputs)
        return replace(
            table, columns=_by_name(_step_through(predictor, table, table.matrix(names), progress))
        )
    table = _with_inputs(table, card, inputs, hold_s)
    sampled, latest = _at_model_period(table, card, needed=bool(card.lags) or not stored.is_onnx)
    if stored.is_onnx:
        columns = _step_through(Predictor(stored.content), sampled, sampled.matrix(card.inputs), progress)
    else:
        columns = _run_series(stored, card, sampled)
    if latest is not None:
        # As in the daemon, a result stands until the next sample, but not while an input is missing.
        usable = np.isfinite(table.matrix(card.inputs)).all(axis=1) | (not stored.is_onnx)
        columns = [
            replace(column, values=np.where(usable, column.values[latest], np.nan)) for column in columns
        ]
    return replace(table, columns=_by_name(columns)).noting(*_input_notes(table, card.inputs))


def _by_name(columns: list[Column]) -> dict[str, Column]:
    return {column.name: column for column in columns}


def _check_count(names: Sequence[str], variables: Sequence[Variable]) -> None:
    if len(names) != len(variables):
        wanted = ", ".join(variable.name for variable in variables[:30])
        raise InputError(
            f"the model takes {len(variables)} inputs ({wanted}), not {len(names)}: name their columns with --inputs"
        )


def _with_inputs(table: Table, card: Card, names: Sequence[str] | None, hold_s: float | None) -> Table:
    """The table with the card's input names and batches."""
    if names:
        _check_count(names, card.inputs)
        table = table.with_columns(
            [replace(table[name], name=own) for name, own in zip(names, card.input_names, strict=True)]
        )
    if table.batch_column is None and card.batch_column in table.columns:
        table = replace(table, batch_column=card.batch_column)
    return held(table, card.input_names, hold_s)


def _at_model_period(table: Table, card: Card, needed: bool) -> tuple[Table, Indices | None]:
    """The rows that the model samples and, if those are not all, the latest of them for each row."""
    period_s = card.sample_period_s
    if not needed or period_s is None:
        return table, None
    sampled = resampled(table, period_s)
    if table.times_s is None or not table.period_s or period_s / table.period_s - 1 <= SAME_PERIOD:
        return sampled, None
    return sampled, sample_rows(table, period_s)[1]


def _step_through(
    predictor: Predictor, table: Table, matrix: Floats, progress: Callable[[str, float], None]
) -> list[Column]:
    results = np.full((len(table), len(predictor.outputs)), np.nan)
    rows = np.flatnonzero(np.isfinite(matrix).all(axis=1))
    periods = np.diff(np.cumsum(table.steps)[rows], prepend=0)
    for start in range(0, len(rows), 10_000):
        progress("Predicting", start / len(rows))
        part = slice(start, start + 10_000)
        try:
            outputs = list(map(predictor.step, matrix[rows[part]].tolist(), periods[part].tolist()))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError(f"the model fails on this data: {error}") from None
        if ready := [place for place, output in enumerate(outputs) if output is not None]:
            results[rows[part][ready]] = [outputs[place] for place in ready]
    results[~np.isfinite(results)] = np.nan
    return [
        Column(output.name, values, output.unit, output.categories)
        for output, values in zip(predictor.outputs, results.T, strict=True)
    ]


def _run_series(stored: StoredModel, card: Card, table: Table) -> list[Column]:
    from edgectl.learn.method import SeriesMethod, find_method

    method = find_method(card.method)
    if not issubclass(method, SeriesMethod):
        raise InputError(f"an .npz file cannot hold a model of 'train {card.method}'")
    found = method.run(stored, table)
    return [Column(name, values) for name, values in found.items()] if isinstance(found, Mapping) else found


def _input_notes(table: Table, inputs: Sequence[Variable]) -> list[str]:
    notes = []
    for variable in inputs:
        column = table[variable.name]
        values = column.coded_as(variable)
        if unknown := int((np.isfinite(column.values) & np.isnan(values)).sum()):
            notes.append(
                f"{unknown:,} rows have no result, because the model does not know their {variable.name}."
            )
        if variable.low is not None and variable.high is not None:
            margin = 0.1 * (variable.high - variable.low)
            if outside := int(((values < variable.low - margin) | (values > variable.high + margin)).sum()):
                notes.append(
                    f"In {outside:,} rows, {variable.name} is well outside its training range, "
                    f"{variable.low:.6g} to {variable.high:.6g}."
                )
    return notes
