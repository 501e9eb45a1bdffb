"""One training loop, with a task each for reconstructors, classifiers and samplers."""
