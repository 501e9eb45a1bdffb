"""Bare arrays: their axes, their domain, and lazy storage."""
