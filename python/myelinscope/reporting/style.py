"""The style of all figures: print size, editable text, and a colorblind-safe palette."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from myelinscope.reporting.layout import freeze_layout
from myelinscope.reporting.rendering import FigureFiles, PendingFigure

COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255")
MARKERS = "osD^vP<X>"
MM = 1 / 25.4
P = ParamSpec("P")
DPI = 300
_PALETTE: ContextVar[Sequence[str]] = ContextVar("palette", default=COLORS)


@contextmanager
def apply_palette(colors: Sequence[str] | None) -> Iterator[None]:
    """Give the first groups these `colors` within the context. Further groups get the default ones."""
    token = _PALETTE.set((*(colors or ()), *COLORS[len(colors or ()) :]))
    try:
        yield
    finally:
        _PALETTE.reset(token)


@contextmanager
def _apply_style() -> Iterator[None]:
    settings = matplotlib.rc_context({
        "font.family": "sans-serif", "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
        "font.size": 8, "axes.titlesize": 8, "xtick.labelsize": 7, "ytick.labelsize": 7, "legend.fontsize": 7,
        "axes.spines.top": False, "axes.spines.right": False, "axes.formatter.useoffset": False,
        "figure.dpi": DPI, "axes.titley": 1,  # An automatic title position measures every label at each draw.
        "legend.frameon": False, "lines.linewidth": 1, "lines.markersize": 4,
        "svg.fonttype": "none", "svg.hashsalt": "myelinscope", "pdf.fonttype": 42,
        "text.parse_math": False, "text.usetex": False,  # A group's name may hold a dollar sign.
    })  # fmt: skip
    with settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # In an SVG, the viewer's fonts draw the text.
        yield


def render_as_svg(plot: Callable[P, Figure]) -> Callable[P, str]:
    """Decorate `plot` so that it plots in the report's style and returns SVG."""

    @wraps(plot)
    def render_svg(*arguments: P.args, **options: P.kwargs) -> str:
        with _apply_style():
            figure = plot(*arguments, **options)
            freeze_layout(figure)
            return _serialize_svg(figure)

    return render_svg


def export_figure(plot: Callable[P, Figure]) -> Callable[P, PendingFigure]:
    """Decorate `plot` so that it plots in the report's style, for SVG, PDF and an RGB TIFF at `DPI`.

    The plot is deferred, so its arguments must be picklable and must not be modified afterwards.
    """

    @wraps(plot)
    def defer_plot(*arguments: P.args, **options: P.kwargs) -> PendingFigure:
        return PendingFigure(partial(_render_files, defer_plot, _PALETTE.get(), arguments, options))

    return defer_plot


def _render_files(
    decorated_plot: Any, palette: Sequence[str], arguments: tuple[Any, ...], options: dict[str, Any]
) -> FigureFiles:
    """Run the function inside `decorated_plot`. Only the decorated one has a name by which it can be pickled."""
    with apply_palette(palette), _apply_style():
        return _serialize_figure(decorated_plot.__wrapped__(*arguments, **options))


def _serialize_figure(figure: Figure) -> FigureFiles:
    freeze_layout(figure)
    rgba, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    tiff = io.BytesIO()
    Image.frombytes("RGBA", size, rgba).convert("RGB").save(tiff, "TIFF", compression="tiff_lzw", dpi=(DPI, DPI))
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None})
    return FigureFiles(_serialize_svg(figure), pdf.getvalue(), tiff.getvalue())


def _serialize_svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(file, format="svg", dpi=DPI, metadata={"Date": None, "Creator": None})
    return file.getvalue()


def create_panels(count: int, size_mm: tuple[float, float], columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Return a figure of `count` panels, each of about `size_mm`, in rows of at most `columns`."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(columns * size_mm[0] * MM, rows * size_mm[1] * MM))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def get_group_color(index: int) -> str:
    """Return the color of the group with this `index`."""
    palette = _PALETTE.get()
    return palette[index % len(palette)]


def get_group_marker(index: int) -> str:
    """Return the marker of the group with this `index`, which distinguishes it in grayscale."""
    return MARKERS[index % len(MARKERS)]


def compute_scatter_opacity(count: int) -> float:
    """Return an opacity at which a scatter plot of `count` points still shows its density."""
    return float(np.clip(12 / np.sqrt(max(count, 1)), 0.1, 0.9))
