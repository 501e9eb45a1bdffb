"""The physics of Cartesian MRI. `fft`, `masks` and `coverage` work without importing torch."""
