"""Comparisons with peers. Run each from the repository's root, as in `python -m bench.gemm.compare -o results`."""

import os

# Weights that are only being measured should not fill the user's cache.
os.environ.setdefault("STROP_WEIGHT_CACHE_GB", "0")
