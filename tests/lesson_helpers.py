"""Small lessons for tests of the commands that execute them."""

from nbformat.v4 import new_code_cell, new_notebook

from tutlib.course.tools import notebooks


def write_lesson(path, source, extra_parameter=""):
    """Write a notebook with a parameters cell and one cell of `source`."""
    parameters_source = f"PROFILE = 'auto'\nSEED = 0\n{extra_parameter}"
    parameters = new_code_cell(parameters_source, metadata={"tags": ["parameters"]})
    notebook = new_notebook(cells=[parameters, new_code_cell(source)])
    notebook.metadata.language_info = {"name": "python"}
    notebooks.write_notebook(notebook, path)
