"""matplotlib figures in the pages' style, as SVG whose text the browser sets.

The machine that writes a report often has no Chinese font, and the one that shows it does. So labels stay
text, and are not turned into outlines.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogFormatter, NullFormatter

# Series colours, in the order that plots take them. They stay apart for colour-blind readers.
COLOURS = ("#2563a8", "#d9822b", "#2a9d8f", "#8561a9", "#b5495b", "#7a7f2e", "#5aa9d6", "#6b7280")
INK, FAINT = "#1f2933", "#9aa5b1"  # For a reference line, and for what is only background.
PASS, WARN, FAIL = "#2b7a4b", "#b7791f", "#c0392b"

Margins = tuple[float, float, float, float]  # Left, bottom, right and top.
WIDTH_IN = 10.0
STYLE: dict[Any, Any] = {
    "savefig.format": "svg",  # So that a layout measures its labels as they will be written.
    "svg.fonttype": "none",
    "svg.hashsalt": "edgectl",
    "text.parse_math": False,  # "$/t" is a unit.
    "text.usetex": False,
    "font.family": "DejaVu Sans",  # Only to measure labels: the page's style sheet picks the real font.
    "font.size": 9,
    "text.color": INK,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": FAINT,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": "#e9edf1",
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "xtick.labelcolor": "#52606d",
    "ytick.labelcolor": "#52606d",
    "legend.framealpha": 0.85,
    "legend.edgecolor": "none",
    "date.converter": "concise",
    "timezone": "UTC",
}


@contextmanager
def styled_figure(height_in: float, width_in: float, margins_in: Margins | None) -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        figure = Figure(figsize=(width_in, height_in), dpi=72, layout=None if margins_in else "constrained")
        if margins_in:
            left, bottom, right, top = margins_in
            edges = left / width_in, bottom / height_in, 1 - right / width_in, 1 - top / height_in
            figure.subplots_adjust(*edges, hspace=0.15)
        yield figure


def to_svg(figure: Figure) -> str:
    """The `<svg>` element. Call it within `styled_figure`."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            # Logarithmic axes label themselves in mathtext, which is off.
            if isinstance(axis.get_major_formatter(), LogFormatter):
                axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
                low, high = sorted(axis.get_view_interval())
                narrow = low > 0 and high / low < 10
                axis.set_minor_formatter(axis.get_major_formatter() if narrow else NullFormatter())
    # Left to `savefig`, the layout would cost a whole second drawing.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", dpi=150, metadata=no_metadata)
    document = text.getvalue()
    return document[document.index("<svg") :]
