base: data.yaml
task: classifier
output: runs/acl/disease
model: {preset: paper}
masks: [uniform]
rates: [20, 10, 8, 6, 4]
batch_size: 32
optimizer: {lr: 4.0e-4, weight_decay: 0}
# The paper's epoch shows each slice at all five rates, so it is five of ours.
schedule: {epochs: 500, warmup: 0, decay: step, factor: 0.97, every: 10, validations: 100}
