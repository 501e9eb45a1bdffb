# Lay over a classifier's recipe: train on fully sampled slices.
masks: [full]
