base: common.yaml
task: sampler
output: runs/lgg/policy
disease: runs/lgg/disease
severity: runs/lgg/severity
full_disease: runs/lgg/full-disease
full_severity: runs/lgg/full-severity
model:
  preset: small
  options:
    # 3, 7, 15, 32, 70, 152 and 327 of the 65,536 samples.
    start: 20000
    end: 200
    steps: 6
    shape: geometric
    initial: half-disk
    rates: [2000, 1000, 400, 200]
designed: true
draws: 4
horizon: 1000
batch_size: 16
optimizer: {lr: 1.0e-3, weight_decay: 0, clip: 1}
schedule: {steps: 200, validations: 4}
