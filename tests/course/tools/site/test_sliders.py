"""The saved sliders of the lessons, in Chromium."""

import subprocess
import sys
from pathlib import Path

import pytest

from tutlib.course.tools import notebooks
from tutlib.course.tools.site import sliders

STATIC_DIRECTORY = Path(sliders.__file__).parent / "static"


def read_slider_outputs(lesson_number):
    (path,) = (path for path in notebooks.find_lessons() if path.stem.startswith(lesson_number))
    outputs = []
    for cell in notebooks.get_code_cells(notebooks.read_notebook(path)):
        outputs += [output for output in cell.outputs if sliders.render_slider(output)]
    return outputs


def open_page(browser, directory, outputs, **options):
    figures = "".join(sliders.render_slider(output) for output in outputs)
    path = directory / "page.html"
    path.write_text(
        '<!doctype html><meta charset="utf-8">'
        f'<link rel="stylesheet" href="{(STATIC_DIRECTORY / "sliders.css").as_uri()}">'
        f'<script src="{(STATIC_DIRECTORY / "sliders.js").as_uri()}"></script>'
        f"<body>{figures}</body>",
        encoding="utf-8",
    )
    page = browser.new_page(viewport={"width": 375, "height": 700}, **options)
    page.goto(path.as_uri())
    return page


def make_output(text):
    frames = []
    for value in ["1", "2"]:
        panel = {"source": "data:image/png;base64,", "alt": text}
        frames.append({"value": value, "measurements": [[text, text]], "panels": [panel]})
    slider = {
        "title": text,
        "parameter": text,
        "initial_index": 1,
        "frames": frames,
    }
    return {"metadata": {"tutlib_slider": slider}}


@pytest.mark.parametrize("output", [{"output_type": "stream"}, {"metadata": {"image/png": {"alt": "text"}}}])
def test_render_slider_returns_none_for_other_outputs(output):
    assert sliders.render_slider(output) is None


def test_render_slider_does_not_import_torch():
    code = "import sys, tutlib.course.tools.site.sliders; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("lesson_number", "parameters"), [("05", ["λ"]), ("07", ["T", "T"]), ("08", ["rank"])]
)
def test_arrow_keys_show_each_saved_frame_on_phone(browser, tmp_path, lesson_number, parameters):
    outputs = read_slider_outputs(lesson_number)
    assert [output.metadata.tutlib_slider.parameter for output in outputs] == parameters
    page = open_page(browser, tmp_path, outputs)
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    for output, figure in zip(outputs, page.locator("figure").all()):
        slider = output.metadata.tutlib_slider
        control = figure.get_by_role("slider", name=slider.parameter)
        control.press("Home")
        initial_box = control.bounding_box()
        for frame in slider.frames:
            label = f"{slider.parameter} = {frame.value}"
            images = figure.locator("img:visible").all()
            assert [image.get_attribute("src") for image in images] == [
                panel.source for panel in frame.panels
            ]
            assert figure.locator("strong:visible").all_inner_texts() == [
                text for _, text in frame.measurements
            ]
            assert figure.locator(".slider-value").inner_text() == label
            assert control.get_attribute("aria-valuetext").startswith(f"{label}, ")
            assert control.bounding_box() == initial_box
            control.press("ArrowRight")


def test_slider_shows_initial_frame_and_literal_text_without_javascript(browser, tmp_path):
    text = 'a <b> & "c"'
    page = open_page(browser, tmp_path, [make_output(text)], java_script_enabled=False)
    assert page.locator("figcaption").inner_text() == text
    assert page.locator("strong:visible").all_inner_texts() == [text]
    assert page.locator("img:visible").get_attribute("alt") == f"{text} = 2. {text}"
    assert page.get_by_role("slider", name=text).is_disabled()
