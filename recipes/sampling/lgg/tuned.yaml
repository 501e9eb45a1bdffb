# Fine-tune the disease classifier on the policy's masks, and equally on those of the fixed rivals.
# Its best checkpoint is benchmarks/weights/lgg-sampler.safetensors.
base: common.yaml
task: classifier
output: runs/lgg/tuned
sampler: runs/lgg/policy
masks: [learned, disk, half-disk, variable-density, uniform, rows]
rates: [2000, 1000, 400, 200]
batch_size: 48
optimizer: {lr: 1.0e-3, weight_decay: 0.05}
schedule: {steps: 600, warmup: 0.1, validations: 2}
