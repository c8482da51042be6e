"""Print a notebook as text for `git diff`: cells in full, text outputs as text, other outputs as digests.

git runs this file as a script, so it imports only the standard library.
"""

import hashlib
import json
import re
import sys
from pathlib import Path
from typing import Any

DATA_URL_PAYLOAD = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]+")


def _summarize_content(text: str) -> str:
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return f"<{len(text)} characters, sha256 {digest[:12]}>"


def _join_lines(value: Any) -> str:
    """A notebook stores text as one string or as a list of lines, and JSON data as it is."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "".join(value)
    return json.dumps(value, sort_keys=True)


def _format_metadata(node: dict[str, Any]) -> list[str]:
    lines = []
    for key, value in sorted(node.get("metadata", {}).items()):
        lines.append(f"metadata {key}: {json.dumps(value, sort_keys=True, ensure_ascii=False)}")
    return lines


def _format_mime_bundle(bundle: dict[str, Any]) -> list[str]:
    lines = []
    for mime_type, value in sorted(bundle.items()):
        text = _join_lines(value)
        if mime_type == "text/plain":
            lines += text.splitlines()
        else:
            lines.append(f"{mime_type} {_summarize_content(text)}")
    return lines


def _format_output(output: dict[str, Any]) -> list[str]:
    if output["output_type"] == "stream":
        return _join_lines(output["text"]).splitlines()
    if output["output_type"] == "error":
        return [f"{output['ename']}: {output['evalue']}"]
    return _format_mime_bundle(output["data"]) + _format_metadata(output)


def _format_cell(cell: dict[str, Any]) -> list[str]:
    # No index, id or execution count: inserting one cell would change them in every later cell.
    lines = ["", f"# %% [{cell['cell_type']}]", *_format_metadata(cell)]
    lines += _join_lines(cell["source"]).splitlines()
    for name, bundle in cell.get("attachments", {}).items():
        lines += [f"attachment {name}: {line}" for line in _format_mime_bundle(bundle)]
    for output in cell.get("outputs", []):
        lines += [f"| {line}" for line in _format_output(output)]
    return lines


def convert_notebook(content: bytes) -> bytes:
    """Return a notebook as UTF-8 text, or `content` if it is no valid notebook, as in a merge conflict."""
    try:
        notebook = json.loads(content)
        lines = _format_metadata(notebook)
        for cell in notebook["cells"]:
            lines += _format_cell(cell)
    except (ValueError, KeyError, TypeError, AttributeError):
        return content
    text = "\n".join(lines) + "\n"
    text = DATA_URL_PAYLOAD.sub(lambda match: _summarize_content(match[0]), text)
    return text.encode(errors="backslashreplace")


if __name__ == "__main__":
    sys.stdout.buffer.write(convert_notebook(Path(sys.argv[1]).read_bytes()))
