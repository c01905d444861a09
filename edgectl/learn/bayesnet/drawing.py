"""Pictures of a network and of its influences."""

import numpy as np
from matplotlib.patches import FancyArrowPatch
from rich.cells import cell_len

from edgectl.learn.plots import bar_chart, short
from edgectl.learn.table import Floats, Mask
from edgectl.pages import COLOURS, FAINT, INK, Page

RAISES, LOWERS = COLOURS[:2]
ROW_WIDTH = 125  # How many letters fit across the picture.


def draw_network(page: Page, names: list[str], weights: Floats, target_count: int) -> None:
    labels = list(map(short, names))
    letters = max(map(cell_len, labels))
    places = _places(weights != 0, min(12, ROW_WIDTH // (letters + 4)))
    caption = (
        "Blue arcs raise, orange ones lower, and thick ones are strong. Targets are dark. Data alone often "
        "cannot tell which way an arc points: state what you know with --require and --forbid."
    )
    with page.figure(caption, height_in=0.6 + 0.75 * (np.ptp(places[:, 1]) + 0.3)) as figure:
        axes = figure.subplots()
        axes.set(xlim=(0, 1), ylim=(places[:, 1].max() + 0.3, -0.3))
        axes.set_axis_off()
        boxes = []
        for node, label in enumerate(labels):
            dark = node >= len(names) - target_count
            box = {"boxstyle": "round,pad=0.35", "facecolor": INK if dark else "white", "edgecolor": FAINT}
            across, row = places[node]
            text = axes.text(across, row, label, ha="center", va="center", bbox=box, zorder=3)
            text.set_color("white" if dark else INK)
            boxes.append(text.get_bbox_patch())
        # Arrows stop at the boxes, whose sizes are known only once they are drawn.
        figure.draw_without_rendering()
        for parent, child in np.argwhere(weights):
            weight, rows = weights[parent, child], abs(places[child, 1] - places[parent, 1])
            arrow = FancyArrowPatch(
                places[parent],
                places[child],
                patchA=boxes[parent],
                patchB=boxes[child],
                arrowstyle="-|>",
                mutation_scale=10,
                connectionstyle=f"arc3,rad={0 if rows == 1 else 0.15}",
                color=RAISES if weight > 0 else LOWERS,
                linewidth=0.5 + 1.8 * min(abs(weight), 1),
                alpha=0.75,
            )
            axes.add_artist(arrow).set(in_layout=False, zorder=2)


def _places(arcs: Mask, per_row: int) -> Floats:
    """(across from 0 to 1, row) for each node: parents above children, and neighbours near each other."""
    rows = _rows(arcs, per_row)
    linked, across = (arcs | arcs.T) + np.eye(len(arcs)), np.linspace(0, 1, len(arcs))
    for _ in range(12):
        for row in range(rows.max() + 1):
            nodes = np.flatnonzero(rows == row)
            pull = linked[nodes] @ across / linked[nodes].sum(axis=1)
            across[nodes[np.argsort(pull)]] = (np.arange(len(nodes)) + 0.5) / len(nodes)
    return np.column_stack([across, rows])


def _rows(arcs: Mask, per_row: int) -> np.ndarray:
    rows = np.full(len(arcs), -1)
    while (waiting := rows < 0).any():
        ready = np.flatnonzero(waiting & ~arcs[waiting].any(axis=0))
        rows[ready[np.argsort(-arcs[ready].sum(axis=1), kind="stable")[:per_row]]] = rows.max() + 1
    return rows


def draw_influences(page: Page, influences: dict[str, dict[str, float]]) -> None:
    names = list(influences)[:15]
    values = [influences[name]["influence"] for name in names]
    with bar_chart(page, "Signed influences, with their shares.", names) as axes:
        bars = axes.barh(
            range(len(names)), values, color=[RAISES if value > 0 else LOWERS for value in values]
        )
        axes.bar_label(bars, [f"{influences[name]['share']:.0%}" for name in names], padding=3)
        axes.margins(x=0.08)
