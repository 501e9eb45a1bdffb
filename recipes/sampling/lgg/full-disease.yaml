# The oracle sees every sample of the central 64 x 64, which is an image of 4 x 4 pixel blocks.
base: disease.yaml
output: runs/lgg/full-disease
model:
  options: {window: 64, prior: 0, stem_pool: true}
masks: [full]
batch_size: 32
schedule: {steps: 1500}
