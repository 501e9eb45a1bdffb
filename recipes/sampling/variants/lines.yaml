# Lay over a sampler's recipe: the paper's Cartesian ablation. fastMRI's readouts are columns.
model:
  options: {actions: columns}
