base: base.yaml
model:
  options: {unit_every: 0, local_trust: false}
