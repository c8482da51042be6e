"""Imports point one way, and the training loop has no import side effects."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tutlib

PACKAGE = Path(tutlib.__file__).parent
METHODS = {
    "adapt",
    "costs",
    "distill",
    "ensemble",
    "features",
    "freezing",
    "lora",
    "lowrank",
    "merging",
    "saliency",
}
# From the bottom up. A module may import from its own layer and from those below it.
LAYERS = [
    {"_utils"},
    {"progress"},
    {"data"},
    {"prediction"},
    {"exported"},
    {"models"},
    {"metrics", "schedules"},
    {"inference"},
    {"_training"},
    {"train"},
    METHODS,
    {"architecture", "outliers"},
    {"classifier"},
    {"finetune", "plot"},
    {"course"},
    {"course.tools"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names}


def get_component(module_name):
    """Return the entry of LAYERS that a name such as "tutlib.data.batches.Batches" belongs to."""
    parts = module_name.split(".")[1:]
    if parts[:2] == ["course", "tools"]:
        return "course.tools"
    return parts[0]


def list_imported_names(source):
    """Return every name that `source` imports from the package, inside functions too."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "A relative import would hide its direction."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.startswith("tutlib.") and name != "tutlib.TutlibError"]


def find_upward_imports(module_name, source):
    layer_index = LAYER_INDICES[get_component(module_name)]
    return [name for name in list_imported_names(source) if LAYER_INDICES[get_component(name)] > layer_index]


def test_imports_point_down():
    violations = {}
    for path in PACKAGE.rglob("*.py"):
        module_name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        upward_imports = find_upward_imports(module_name, path.read_text(encoding="utf-8"))
        if upward_imports:
            violations[module_name] = upward_imports
    assert violations == {}


@pytest.mark.parametrize(
    "module_name, source",
    [
        ("tutlib.train", "from tutlib.freezing import freeze"),
        ("tutlib.models.hooks", "def run():\n    import tutlib.inference"),
        ("tutlib.course.lesson", "from tutlib.course import tools"),
        ("tutlib.lora", "from tutlib import plot"),
    ],
)
def test_upward_import_is_detected(module_name, source):
    assert len(find_upward_imports(module_name, source)) == 1


IMPORT_SIDE_EFFECTS = """
import sys
from PIL import Image
pixel_limit = Image.MAX_IMAGE_PIXELS
import tutlib.train, tutlib.adapt, tutlib.distill, tutlib.ensemble, tutlib.lora, tutlib.lowrank
import tutlib.merging
unexpected = {"tutlib.data._http", "huggingface_hub", "pillow_heif", "timm"}
unexpected |= {"tutlib.data.catalogue", "tutlib.data.downloads", "tutlib.models.weights"}
assert not unexpected & set(sys.modules), unexpected & set(sys.modules)
from tutlib.finetune import evaluate_classifier, finetune
assert Image.MAX_IMAGE_PIXELS == pixel_limit
"""


def test_importing_the_loop_loads_no_download_code_and_keeps_pillow_limits():
    result = subprocess.run([sys.executable, "-c", IMPORT_SIDE_EFFECTS], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
