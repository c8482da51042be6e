"""Compression by low-rank factorization: each layer becomes two smaller ones."""

from tutlib.lowrank.factorization import factorize
from tutlib.lowrank.layers import factorize_layer
from tutlib.lowrank.storage import load_factorized, save_factorized

__all__ = ["factorize", "factorize_layer", "load_factorized", "save_factorized"]
