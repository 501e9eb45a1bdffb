# What every model in the small ACDC comparison shares: two minutes of one core, with 32 spokes.
# The best checkpoint is picked on patients held out of `train`, so that `val` stays unseen.
licence: CC BY-NC-SA 4.0. Trained on ACDC (Bernard et al. 2018).
data:
  train: ../shared/data/acdc128/train
  protocol: paper
  masks: ["radial:4"]
  val_slices: 20
batch_size: 1
optimizer: {lr: 3.0e-3, clip: 1.0}
schedule: {minutes: 2, clock: cpu, validations: 3}
compute: {accelerator: cpu}
