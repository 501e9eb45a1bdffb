# A trained rival, on our classifiers. One column of the window is 32 samples, the whole budget at 2,000x.
base: policy.yaml
output: runs/lgg/assdm
model:
  preset: assdm
  options: {start: 2048, steps: 9, shape: even, initial: random-columns, features: [16, 16], cnn_width: 4, hidden: 64}
lesion_radius: null
draws: 8
batch_size: 8
schedule: {steps: 60, validations: 1}
