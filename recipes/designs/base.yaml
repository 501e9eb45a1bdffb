# Candidates for the default model, each trained from scratch for the same time on one core.
base: ../default-grown.yaml
model: {checkpoint: null, grow: false, options: {groups: 6}}
data:
  simulation: {single_coil_share: 0.45, generated_share: 0}
batch_size: 2
optimizer: {lr: 3.0e-3, ema: null}
schedule: {minutes: 3, warmup: 0.03, hold: 0.2, validations: 1}
compute: {devices: 1}
