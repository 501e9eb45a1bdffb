"""Numba kernels on explicit 16-lane vectors, run on torch's own threads."""
