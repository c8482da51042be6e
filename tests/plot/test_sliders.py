import base64
import io

import pytest
import torch
from IPython import display
from PIL import Image

from tutlib._utils.errors import TutlibError
from tutlib.metrics import accuracy
from tutlib.plot.sliders import draw_slider

COLORS = {4: (255, 0, 0), 0.5: (0, 255, 0), 10: (0, 0, 255)}


@pytest.fixture
def outputs(monkeypatch):
    displayed = []
    monkeypatch.setattr(display, "display", lambda image, metadata: displayed.append((image, metadata)))
    return displayed


def fill_panel(ax, value):
    ax.imshow([[COLORS[value]]], aspect="auto")
    ax.set_axis_off()


def read_pixel(content, x_fraction):
    image = Image.open(io.BytesIO(content)).convert("RGB")
    return image.getpixel((int(x_fraction * image.width), int(0.7 * image.height)))


@pytest.mark.parametrize("photographic", [False, True])
def test_draw_slider_stores_every_value_and_displays_static_values(outputs, photographic):
    measurements = {value: {} for value in COLORS}
    draw_slider(measurements, [fill_panel], "Colors", "T", [10, 4], (1, 1), photographic)

    ((image, metadata),) = outputs
    assert read_pixel(image.data, 0.25) == pytest.approx(COLORS[10], abs=4)
    assert read_pixel(image.data, 0.75) == pytest.approx(COLORS[4], abs=4)
    assert image.metadata["alt"] == "Colors. T = 10. T = 4"
    slider = metadata["tutlib_slider"]
    assert slider["initial_index"] == 2
    assert [frame["value"] for frame in slider["frames"]] == ["4", "0.5", "10"]
    for frame, expected in zip(slider["frames"], COLORS.values()):
        header, encoded = frame["panels"][0]["source"].split(",")
        assert header == ("data:image/jpeg;base64" if photographic else "data:image/png;base64")
        assert read_pixel(base64.b64decode(encoded), 0.5) == pytest.approx(expected, abs=4)


def test_draw_slider_formats_measurements_in_order(outputs):
    recall = accuracy(torch.tensor([0, 1, 1]), torch.tensor([0, 1, 0]))
    draw_slider({4: {"size": "2 MB", "recall": recall, "loss": 0.12345}}, [fill_panel], "Colors", "T", [4])

    ((image, metadata),) = outputs
    expected = [("size", "2 MB"), ("recall", "66.7%"), ("loss", "0.123")]
    assert metadata["tutlib_slider"]["frames"][0]["measurements"] == expected
    assert "T = 4 size: 2 MB recall: 66.7% loss: 0.123" in image.metadata["alt"]


@pytest.mark.parametrize(
    ("draw_panels", "static_values", "message"),
    [
        ([fill_panel], [3], r"static_values must be one or more of \[4\], got \[3\]"),
        ([fill_panel], [], r"static_values must be one or more of \[4\], got \[\]"),
        ([], [4], "draw_panels must contain at least one function"),
    ],
)
def test_draw_slider_rejects_invalid_arguments(draw_panels, static_values, message):
    with pytest.raises(TutlibError, match=message):
        draw_slider({4: {}}, draw_panels, "Colors", "T", static_values)
