"""Code that runs in a student's kernel. The subpackage `tools` is for authors and instructors."""

import os
import warnings

# Other libraries look for Jupyter's widgets on import. The course's progress bars need none.
warnings.filterwarnings("ignore", "IProgress not found")
# On a GPU, transformers would download and execute compiled kernels from the hub, and fail without a network.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
