"""Reconstructors, learned and classical. `registry.build_model` makes any of them by name."""
