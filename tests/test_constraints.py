"""constraints.txt agrees with pyproject.toml, and suits every platform and every build of torch."""

import re
import runpy
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def read_pins():
    """Return each `name==version` of constraints.txt, without its marker."""
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    return [line.partition(";")[0] for line in lines if line and not line.startswith("#")]


def write_distribution(directory, name, version, requirements=(), python=">=3.9"):
    metadata_directory = directory / f"{name}-{version}.dist-info"
    metadata_directory.mkdir()
    lines = [f"Name: {name}", f"Version: {version}", f"Requires-Python: {python}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
    (metadata_directory / "METADATA").write_text("\n".join(lines))


def test_constraints_pin_every_direct_requirement_within_its_range():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    versions = dict(pin.split("==") for pin in read_pins())
    # The `lessons` extra is for hosted notebooks, which keep their preinstalled versions.
    for line in project["dependencies"] + extras["course"] + extras["dev"]:
        requirement = Requirement(line)
        name = canonicalize_name(requirement.name)
        assert name in versions, f"constraints.txt lacks {name}. Run .ci/write_constraints.py."
        assert versions[name] in requirement.specifier, f"{name}=={versions[name]} does not satisfy {line}."


def test_constraints_have_no_local_version_url_or_gpu_package():
    for pin in read_pins():
        assert re.fullmatch(r"[a-z0-9-]+==[0-9a-z.]+", pin)
        assert not re.search("cuda|nvidia|triton", pin)


def test_collect_pins_follows_extras_and_markers_and_omits_gpu_packages(tmp_path, monkeypatch):
    requirements = ["Child_Package[fast]", "nvidia-absent==1", "absent; python_version < '3'"]
    write_distribution(tmp_path, "parent", "2.1+cpu", requirements)
    requirements = ["parent", "leaf; extra == 'fast'", "unused; extra == 'docs'"]
    write_distribution(tmp_path, "child_package", "1.0.post1", requirements)
    write_distribution(tmp_path, "leaf", "3", python=">=3.11.5,<4")
    write_distribution(tmp_path, "unused", "4")
    monkeypatch.syspath_prepend(tmp_path)
    collect_pins = runpy.run_path(str(ROOT / ".ci/write_constraints.py"))["collect_pins"]

    pins = collect_pins(["parent>=2", "child-package"])

    assert pins == ["child-package==1.0.post1", 'leaf==3; python_full_version >= "3.11.5"', "parent==2.1"]
