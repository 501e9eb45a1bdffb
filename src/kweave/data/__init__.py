"""Datasets: which slices a folder offers, and how they become samples."""
