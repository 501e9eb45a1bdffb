# The first stage of the bundled `default` model; `default-grown.yaml` is the second. Run it from the repository's root:
#   kweave train --config recipes/default.yaml --output runs/default
licence: >-
  MIT. Trained on the Sunnybrook Cardiac Data (Radau et al. 2009, CC0), the Ljubljana MS database
  (Lesjak et al. 2016, CC BY), PROSTATEx (Litjens et al., TCIA, CC BY 3.0) and studyforrest
  (Hanke et al. 2014, PDDL).
model:
  name: unrolled
  options: {groups: 6, unit_every: 2, local_trust: false}
data:
  train: ../shared/data/images/train
  val: ../shared/data/images/val
  val_slices: 96
  simulation:
    max_coils: 8
  masks: [
    equispaced:3, equispaced:4, equispaced:4, equispaced:4, equispaced:4, equispaced:6, equispaced:8, equispaced:8,
    random:4, random:8, regular:2, regular:3, regular:4, poisson:4, poisson:8, radial:4,
  ]
loss:
  complex: 0.5
batch_size: 2
optimizer:
  name: muon
  lr: 2.0e-3
  weight_decay: 0.02
  clip: 0.05
schedule:
  minutes: 85
  clock: cpu
  warmup: 0.005
  decay: linear
  hold: 0.25
  validations: 12
