base: data.yaml
task: sampler
output: runs/acl/sampler
disease: runs/acl/disease
severity: runs/acl/severity
full_disease: runs/acl/full-disease
full_severity: runs/acl/full-severity
model: {preset: paper}
# An epoch of all 32,035 slices takes hours; the paper does not say whether it subsamples. ASSDM does.
balanced: true
batch_size: 50
optimizer: {lr: 1.0e-4, weight_decay: 0, clip: 1}
schedule: {epochs: 50, warmup: 0, decay: step, factor: 0.5, every: 5, validations: 10}
