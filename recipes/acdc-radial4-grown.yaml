# The second stage of `benchmarks/weights/acdc-radial4.safetensors`: wider, with a full-resolution level.
#   kweave train --config recipes/acdc-radial4-grown.yaml --output runs/acdc-radial4-grown
base: acdc-radial4.yaml
model:
  checkpoint: runs/acdc-radial4/best.safetensors
  options: {views: 1, groups: 12, full_width: 32, width: 64}
data: {val_slices: 72}
optimizer: {lr: 2.0e-3, ema: 0.998}
schedule: {minutes: 150, warmup: 0.005, validations: 12}
batch_size: 4
micro_batch: 2
compute: {precision: bf16-mixed}
