"""Comparisons with peers. Run each from the repository's root, as in `python -m bench.gemm.compare -o results`."""
