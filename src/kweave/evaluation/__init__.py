"""Comparisons of reconstructors and of samplers, with their statistics and reports."""
