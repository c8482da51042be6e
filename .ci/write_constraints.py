"""Write the versions that are installed in the running environment to constraints.txt. See docs/versions.md."""

import tomllib
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[1]
HEADER = "# The tested versions, written by .ci/write_constraints.py. See docs/versions.md."
# Each build of torch requires its own versions of these, so a pin would exclude the other builds.
GPU_PACKAGE_PREFIXES = ("cuda-", "nvidia-", "triton")
OLDEST_PYTHON = "3.11.0"


def select_requirements(lines: list[str], extra: str = "") -> list[Requirement]:
    """Return the requirements in `lines` that apply to this platform when `extra` is requested."""
    requirements = []
    for line in lines:
        requirement = Requirement(line)
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            requirements.append(requirement)
    return requirements


def format_pin(package: Distribution) -> str:
    """Return `name==version`, with a marker if that version does not support every Python that tutlib does."""
    version = Version(package.version).public  # 2.14.1 also matches 2.14.1+cpu and 2.14.1+cu130.
    pin = f"{canonicalize_name(package.name)}=={version}"
    python_range = ",".join(package.metadata.get_all("Requires-Python", []))
    markers = []
    for clause in SpecifierSet(python_range):
        if not clause.contains(OLDEST_PYTHON):
            markers.append(f'python_full_version {clause.operator} "{clause.version}"')
    if not markers:
        return pin
    return f"{pin}; {' and '.join(sorted(markers))}"


def collect_pins(lines: list[str]) -> list[str]:
    """Return a pin for each requirement in `lines` and for its transitive requirements, sorted by name."""
    pins = {}
    visited = set()
    pending = select_requirements(lines)
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        if name.startswith(GPU_PACKAGE_PREFIXES):
            continue
        package = distribution(name)
        pins[name] = format_pin(package)
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                pending += select_requirements(package.requires or [], extra)
    return [pins[name] for name in sorted(pins)]


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    pins = collect_pins(project["dependencies"] + extras["course"] + extras["dev"])
    (ROOT / "constraints.txt").write_text("\n".join([HEADER, *pins, ""]), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
