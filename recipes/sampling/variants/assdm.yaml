# Lay over a sampler's recipe: ASSDM's policy and update. It serves ASSDM's classifiers or ours.
model: {preset: assdm}
full_disease: null
full_severity: null
draws: 8
balanced: true
batch_size: 8
optimizer: {lr: 1.0e-5, clip: null}
schedule: {factor: 0.1}
