import json

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from tutlib.course.tools.textconv import convert_notebook

IMAGE = "iVBORw0KGgo" * 20


def test_convert_notebook_keeps_text_and_omits_base64():
    outputs = [
        new_output("stream", text="printed\n"),
        new_output("display_data", {"image/png": IMAGE, "text/plain": "α", "application/json": {"a": 1}}),
        new_output("error", ename="ValueError", evalue="invalid"),
    ]
    cells = [
        new_markdown_cell(f"![](data:image/png;base64,{IMAGE})", attachments={"a.png": {"image/png": IMAGE}}),
        new_code_cell("x = 1\ny = 2", outputs=outputs, metadata={"tags": ["setup"]}),
    ]
    text = convert_notebook(json.dumps(new_notebook(cells=cells)).encode()).decode()
    assert '# %% [code]\nmetadata tags: ["setup"]\nx = 1\ny = 2\n| printed\n' in text
    assert "| α\n| ValueError: invalid\n" in text
    assert text.count("<220 characters") == 3
    assert "iVBOR" not in text


@pytest.mark.parametrize("content", [b"", b"<<<<<<< HEAD\n{", b"[]", b"{}", b"\xff"])
def test_convert_notebook_returns_invalid_content_unchanged(content):
    assert convert_notebook(content) == content
