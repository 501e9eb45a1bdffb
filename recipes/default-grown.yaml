# The second stage of the bundled `default` model: the winner of `designs/`, grown from the first.
#   kweave train --config recipes/default-grown.yaml --output runs/default-grown
base: default.yaml
model:
  checkpoint: runs/default/best.safetensors
  grow: true
  options: {groups: 10, unit_every: 0, local_trust: true}
data:
  val_slices: 128
  simulation:
    max_coils: 12
    single_coil_share: 0.62 # One coil leans on the network alone, and gains the most from practice.
    generated_share: 0.25
    noise: [0.002, 0.06]
    widths: [96, 112, 128, 160, 192, 192, 224, 256, 256]
  masks: [
    equispaced:3, equispaced:4, equispaced:4, equispaced:4, equispaced:4, equispaced:4, equispaced:4,
    equispaced:4, equispaced:5, equispaced:6, equispaced:8, equispaced:8, equispaced:8, equispaced:10,
    random:3, random:4, random:4, random:8, regular:2, regular:3, regular:4, regular:1,
    poisson:4, poisson:8, radial:4,
  ]
loss: {error: log-squared, complex: 0.25}
batch_size: 4
optimizer: {lr: 1.2e-3, clip: 5.0, ema: 0.998}
schedule: {minutes: 90, hold: 0.15, validations: 10}
compute: {devices: 2}
