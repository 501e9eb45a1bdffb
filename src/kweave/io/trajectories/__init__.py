"""Samples and their trajectory, from any format, to a `Scan`. `scans.trajectory_scan` is the way in."""
