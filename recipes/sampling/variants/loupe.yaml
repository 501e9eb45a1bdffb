# Lay over a sampler's recipe: one learned mask for all slices.
model:
  options: {policy: loupe}
optimizer: {lr: 1.0e-2}
