"""From a `Scan` to an `Image`: prepare each slice, run the model, check its work, and finish."""
