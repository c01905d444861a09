"""What `edgectl inspect` says of a table."""

from typing import Any

import numpy as np

from edgectl.learn.table import Column, Floats, Table
from edgectl.models.window import MAX_MISSED

MOST_CATEGORIES_SHOWN = 50


def describe(table: Table) -> dict[str, Any]:
    times = table.times_s
    ends = None if times is None else np.array([times.min(), times.max()])
    start, end = written_times(table, ends) if ends is not None and table.dated else (None, None)
    return {
        "rows": len(table),
        "start": start,
        "end": end,
        "duration_s": None if ends is None else round(ends[1] - ends[0], 6),
        "period_s": table.period_s,
        "time_column": None if times is None else table.time_name,
        "gaps": int(((table.steps > MAX_MISSED + 1) & ~table.batch_starts).sum()),
        "batch_column": table.batch_column,
        "batches": int(table.batch_starts.sum()) if table.batch_column else None,
        "columns": {name: _describe_column(column) for name, column in table.columns.items()},
        "notes": list(table.notes),
    }


def _describe_column(column: Column) -> dict[str, Any]:
    known = column.values[np.isfinite(column.values)]
    missing = len(column.values) - len(known)
    if column.superseded is not None:
        known = np.r_[known, column.superseded]
    facts: dict[str, Any] = {
        "kind": "category" if column.categories else "number",
        "unit": column.unit,
        "count": len(known),
        "missing": missing,
    }
    figures: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}
    has_figures = len(known) and not column.categories
    facts |= {name: float(f"{find(known):.14g}") if has_figures else None for name, find in figures.items()}
    if column.categories:
        counts = np.bincount(known.astype(np.intp), minlength=len(column.categories))
        commonest = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES_SHOWN]
        facts["distinct"] = len(counts)
        facts["categories"] = {column.categories[code]: int(counts[code]) for code in commonest}
    return facts


def written_times(table: Table, times_s: Floats) -> list[str]:
    """ISO times, with a Z where the zone is known, and no more digits than they need."""
    micros = np.round(times_s * 1e6).astype(np.int64)
    unit: Any = "us" if (micros % 1000).any() else "ms" if (micros % 1_000_000).any() else "s"
    texts: list[str] = np.datetime_as_string(
        micros.view("M8[us]"), unit, "UTC" if table.timezone else "naive"
    ).tolist()
    return texts
