base: base.yaml
model:
  name: lmo
  options: {width: 8, blocks: 2, state: 8}
