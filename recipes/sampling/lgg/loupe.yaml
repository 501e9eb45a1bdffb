# A trained rival. Fine-tune it as tuned.yaml does, with --sampler and --output.
base: policy.yaml
output: runs/lgg/loupe
model:
  options: {policy: loupe}
lesion_radius: null
batch_size: 32
optimizer: {lr: 5.0e-2}
schedule: {steps: 200, validations: 1}
