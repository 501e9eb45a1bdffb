base: base.yaml
model:
  options: {unit_every: 2, local_trust: true}
