"""Colors, fonts, and the display of a figure as a compressed image with alt text."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

# Okabe and Ito's colorblind-safe palette, and two more for ten classes. Markers differ too.
COLORS = [
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#000000",
    "#999999",
    "#F0E442",
    "#332288",
]
CONTROL_COLOR = "#999999"
LINE_STYLES = ("-", "--", "-.", ":")
MARKERS = "os^DvP*X<>"
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 13,
    "figure.titlesize": 14,
    "figure.titleweight": "bold",
    "font.size": 13,
    "legend.fontsize": 12,
    "legend.frameon": False,
    "lines.linewidth": 2,
}
DPI = 110


def encode_figure(figure: Figure, photographic: bool = False) -> tuple[bytes, str]:
    """Return the figure's bytes and format: JPEG if it is `photographic`, else a palette PNG."""
    uncompressed = io.BytesIO()
    figure.savefig(uncompressed, format="tiff", dpi=DPI, facecolor="white")
    image = Image.open(uncompressed).convert("RGB")
    compressed = io.BytesIO()
    if photographic:
        image.save(compressed, "jpeg", quality=80, optimize=True)
        return compressed.getvalue(), "jpeg"
    image = image.quantize(128, Image.Quantize.MAXCOVERAGE)
    image.save(compressed, "png", optimize=True)
    return compressed.getvalue(), "png"


def display_image(content: bytes, image_format: str, alt_text: str) -> None:
    """Display an encoded image in the notebook."""
    from IPython import display

    # The IPython 7 of Colab has no `alt` argument.
    display.display(display.Image(content, format=image_format, metadata={"alt": alt_text}))


def _join_nonempty(separator: str, parts: Iterable[str | None]) -> str:
    return separator.join(part for part in parts if part)


def build_alt_text(figure: Figure) -> str:
    """Return the figure's title, then each panel's title, axis labels, series names and `gid`."""
    parts = [figure.get_suptitle()]
    for ax in figure.axes:
        axis_labels = _join_nonempty(" against ", [ax.get_ylabel(), ax.get_xlabel()])
        _, series_names = ax.get_legend_handles_labels()
        parts.append(
            _join_nonempty(": ", [ax.get_title(), axis_labels, ", ".join(series_names), ax.get_gid()])
        )
    return _join_nonempty(". ", parts).replace("\n", " ")


@contextmanager
def panels(
    title: str,
    columns: int = 1,
    rows: int = 1,
    size: tuple[float, float] | None = None,
    *,
    photographic: bool = False,
) -> Iterator[Any]:
    """Create a figure, and display it when the block ends.

    Args:
        title: The figure's title.
        columns: The number of panels per row.
        rows: The number of rows.
        size: Width and height in inches. The default depends on `columns` and `rows`.
        photographic: Whether to compress the figure as JPEG instead of PNG.

    Yields:
        One `Axes`, or a flat array of them if there are several panels.
    """
    if size is None:
        width = 8.5 if columns == 1 else 10
        size = (width, 0.5 + 3.3 * rows)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=size, layout="constrained")
        figure.suptitle(title, wrap=True)
        axes = figure.subplots(rows, columns, squeeze=False).ravel()
        yield axes[0] if len(axes) == 1 else axes
        content, image_format = encode_figure(figure, photographic)
        display_image(content, image_format, build_alt_text(figure))


@contextmanager
def use_axes(ax: Axes | None, title: str, size: tuple[float, float] | None = None) -> Iterator[Any]:
    """Yield `ax` with its title set, or if it is None the axes of a new figure of `size`."""
    if ax is not None:
        ax.set_title(title)
        yield ax
    else:
        with panels(title, size=size) as new_ax:
            yield new_ax
