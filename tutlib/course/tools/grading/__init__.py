"""Grading submitted notebooks with the course's own checks, without running their training cells.

| Step | Modules |
|---|---|
| read the instructor's files | `lessons`, `roster`, `tables` |
| find the notebooks and their students | `files`, `students`, `naming` |
| select the statements that an answer needs | `submission`, `magics`, `names`, `statements`, `slicing` |
| execute them | `execution`, and in other processes `worker` and `interpreter_state` |
| write the results | `reports` |

`pipeline` calls them in this order. Only the worker processes import torch.
"""

import re
from typing import Any


def list_exercise_names(notebook: Any) -> list[str]:
    """Return the names of a lesson's exercises, in order."""
    from tutlib.course.tools import notebooks  # A worker process needs no nbformat, which imports slowly.

    names = []
    for cell in notebook.cells:
        if "exercise" in notebooks.get_tags(cell):
            names.extend(re.findall(r"^check\((\w+)\)", cell.source, re.MULTILINE))
    return names
