"""A static figure whose output also stores one frame per value of a parameter, for the website's slider."""

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tutlib._utils.errors import TutlibError
from tutlib.metrics import Accuracy
from tutlib.plot.style import STYLE, build_alt_text, encode_figure

DrawPanel = Callable[[Axes, Any], None]  # Called with the axes and one value of the parameter.
Measurements = Mapping[str, float | str]
STATIC_WIDTH = 11  # inches
TITLE_LINE_HEIGHT = 0.24  # inches


def _format_measurements(measurements: Measurements) -> list[tuple[str, str]]:
    """Return (name, text) pairs. A list keeps its order in a notebook file, whose keys are sorted."""
    pairs = []
    for name, value in measurements.items():
        if isinstance(value, str):
            text = value
        elif isinstance(value, Accuracy):
            text = f"{value:.1%}"
        else:
            text = f"{value:.3g}"
        pairs.append((name, text))
    return pairs


def _encode_panel(
    draw_panel: DrawPanel, value: float, size: tuple[float, float], photographic: bool
) -> dict[str, str]:
    """Draw one panel as an image of its own, so that a narrow screen can stack the panels."""
    figure = Figure(figsize=size, layout="constrained")
    draw_panel(figure.subplots(), value)
    content, image_format = encode_figure(figure, photographic)
    encoded = base64.b64encode(content).decode("ascii")
    return {"source": f"data:image/{image_format};base64,{encoded}", "alt": build_alt_text(figure)}


def _draw_static_figure(
    title: str, draw_panels: Sequence[DrawPanel], captions: Mapping[float, str], panel_height: float
) -> Figure:
    """Draw one column per entry of `captions`, with one row per panel."""
    line_count = max(len(caption.splitlines()) for caption in captions.values())
    height = 0.5 + TITLE_LINE_HEIGHT * line_count + panel_height * len(draw_panels)
    figure = Figure(figsize=(STATIC_WIDTH, height), layout="constrained")
    figure.suptitle(title, wrap=True)
    axes = figure.subplots(len(draw_panels), len(captions), squeeze=False)
    for column, (value, caption) in enumerate(captions.items()):
        for row, draw_panel in enumerate(draw_panels):
            ax = axes[row, column]
            draw_panel(ax, value)
            if column > 0:  # The first column's label and legend serve the whole row.
                ax.set_ylabel("")
                if ax.get_legend() is not None:
                    ax.get_legend().remove()
        axes[0, column].set_title(caption)
    return figure


def draw_slider(
    measurements: Mapping[float, Measurements],
    draw_panels: Sequence[DrawPanel],
    title: str,
    parameter: str,
    static_values: Sequence[float],
    panel_size: tuple[float, float] = (4.2, 3.0),
    photographic: bool = False,
) -> None:
    """Display results at a few values of a parameter. On the website, a slider selects among all the values.

    The output is an ordinary image. Its metadata stores the panels and the measurements of every value, under
    the key "tutlib_slider".

    Args:
        measurements: Maps each value of the parameter, in the slider's order, to its named results. An
            `Accuracy` is shown as a percentage, and a string as it is.
        draw_panels: One function `draw_panel(ax, value)` per panel. Each should use the same axis limits for
            every value.
        title: The figure's title.
        parameter: The parameter's name, such as "T".
        static_values: The values that the static figure shows, one per column. The slider starts at the first.
        panel_size: The width and height of one panel of the slider, in inches.
        photographic: Whether to compress the images as JPEG instead of PNG.
    """
    from IPython import display

    values = list(measurements)
    if not static_values or not set(static_values) <= set(values):
        raise TutlibError(f"static_values must be one or more of {values}, got {list(static_values)}.")
    if not draw_panels:
        raise TutlibError("draw_panels must contain at least one function, got none.")

    frames = []
    captions = {}
    with matplotlib.rc_context(STYLE):
        for value in values:
            pairs = _format_measurements(measurements[value])
            images = [_encode_panel(draw, value, panel_size, photographic) for draw in draw_panels]
            frames.append({"value": f"{value:g}", "measurements": pairs, "panels": images})
            lines = [f"{name}: {text}" for name, text in pairs]
            captions[value] = "\n".join([f"{parameter} = {value:g}", *lines])

        static_captions = {value: captions[value] for value in static_values}
        panel_height = min(panel_size[1], STATIC_WIDTH / len(static_values))
        figure = _draw_static_figure(title, draw_panels, static_captions, panel_height)
        content, image_format = encode_figure(figure, photographic)

    slider_data = {
        "title": title,
        "parameter": parameter,
        "initial_index": values.index(static_values[0]),
        "frames": frames,
    }
    image = display.Image(content, format=image_format, metadata={"alt": build_alt_text(figure)})
    display.display(image, metadata={"tutlib_slider": slider_data})
