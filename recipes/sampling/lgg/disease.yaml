base: common.yaml
task: classifier
output: runs/lgg/disease
model:
  preset: small
  options: {window: 32, prior: 384}
masks: [disk, half-disk, variable-density]
rates: [2000, 1000, 400, 200]
initial: half-disk
start: 4000
batch_size: 48
optimizer: {lr: 3.0e-3, weight_decay: 0.05}
schedule: {steps: 1800, warmup: 0.1, validations: 2}
