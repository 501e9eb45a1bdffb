base: common.yaml
task: sampler
output: runs/lgg/policy
disease: runs/lgg/disease
severity: runs/lgg/severity
full_disease: runs/lgg/full-disease
model:
  preset: small
  options:
    # DC alone, then 3, 5, 10, 18, 32, 57, 102, 183 and 327 of the 65,536 samples.
    start: 65536
    end: 200
    steps: 10
    shape: geometric
    initial: half-disk
    rates: [2000, 1000, 400, 200]
lesion_radius: 0.09
draws: 4
horizon: 1150
batch_size: 16
optimizer: {lr: 1.0e-3, weight_decay: 0, clip: 1}
schedule: {steps: 120, validations: 3}
