# The data and mask of HiFi-MambaV2's Table III, for `benchmarks/weights/acdc-radial4.safetensors`.
#   kweave train --config recipes/acdc-radial4.yaml --output runs/acdc-radial4
# The best checkpoint is picked on patients held out of `train`, so that `val` stays unseen.
licence: >-
  CC BY-NC-SA 4.0. Trained on ACDC (Bernard et al. 2018), from kweave's default model, whose data its
  model card credits.
model:
  checkpoint: default
  grow: true
  options: {real: true, views: 4}
data:
  train: ../shared/data/acdc128/train
  protocol: paper
  masks: ["radial:4"]
  turn: true
  val_fraction: 0.06
  val_slices: 40
loss: {error: log-squared}
batch_size: 2
optimizer: {name: muon, lr: 2.5e-3, weight_decay: 0.02, clip: 5.0}
schedule: {minutes: 32, clock: cpu, warmup: 0.01, decay: linear, hold: 0.1, validations: 4}
