"""How PyTorch's compute threads wait between operations."""

import os

# GNU OpenMP's default is 300,000 iterations, some milliseconds, during which a thread occupies a core that
# another program needs. This count only bridges the gap between two operations of one training step.
SPIN_COUNT = 3000


def set_wait_policy() -> None:
    """Make idle OpenMP threads sleep, unless the user has a setting. It applies if torch is imported later."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPIN_COUNT))
