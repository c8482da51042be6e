"""The HTML of a figure with a slider, from the frames that `draw_slider` stored in an output's metadata."""

from collections.abc import Mapping
from html import escape
from typing import Any


def _render_panels(frame: Mapping[str, Any], label: str) -> str:
    images = []
    for panel in frame["panels"]:
        alt_text = escape(f"{label}. {panel['alt']}")
        images.append(f'<img src="{escape(panel["source"])}" alt="{alt_text}">')
    return f'<div class="slider-panels">{"".join(images)}</div>'


def _render_measurements(frame: Mapping[str, Any]) -> str:
    items = []
    for name, text in frame["measurements"]:
        items.append(f"<li><span>{escape(name)}</span> <strong>{escape(text)}</strong></li>")
    return f'<ul class="slider-measurements">{"".join(items)}</ul>'


def _describe_frame(frame: Mapping[str, Any], label: str) -> str:
    """Return what a screen reader announces for the frame."""
    parts = [f"{name} {text}" for name, text in frame["measurements"]]
    return ", ".join([label, *parts])


def render_slider(output: Mapping[str, Any]) -> str | None:
    """Render a notebook output of `draw_slider` as HTML for `sliders.js` and `sliders.css`.

    Args:
        output: Any output of a code cell.

    Returns:
        One line of HTML with its images embedded, or None if the output has no slider. Without JavaScript, it
        shows the initial frame and a disabled input.
    """
    slider = output.get("metadata", {}).get("tutlib_slider")
    if slider is None:
        return None
    frames = slider["frames"]
    initial_index = slider["initial_index"]
    labels = [f"{slider['parameter']} = {frame['value']}" for frame in frames]

    frame_elements = []
    for index, (frame, label) in enumerate(zip(frames, labels)):
        hidden = "" if index == initial_index else " hidden"
        description = escape(_describe_frame(frame, label))
        frame_elements.append(
            f'<div class="slider-frame" data-label="{escape(label)}" data-description="{description}"{hidden}>'
            f"{_render_panels(frame, label)}{_render_measurements(frame)}</div>"
        )

    return (
        '<figure class="slider-figure">'
        f"<figcaption>{escape(slider['title'])}</figcaption>"
        f"{''.join(frame_elements)}"
        '<div class="slider-control">'
        f'<span class="slider-value">{escape(labels[initial_index])}</span>'
        f'<input type="range" min="0" max="{len(frames) - 1}" step="1" value="{initial_index}" '
        f'aria-label="{escape(slider["parameter"])}" disabled>'
        "</div></figure>"
    )
