"""Installed as an IPython startup file, because a notebook may import torch before tutlib."""

from tutlib._utils.threads import set_wait_policy

set_wait_policy()
del set_wait_policy  # This file runs in the notebook's namespace.
