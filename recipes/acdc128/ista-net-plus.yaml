base: base.yaml
model:
  name: ista-net-plus
  options: {width: 16, phases: 4}
