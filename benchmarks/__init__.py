"""Timings, each beside its peer or floor: `python -m benchmarks [suite ...]`."""
