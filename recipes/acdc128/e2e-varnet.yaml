base: base.yaml
model:
  name: e2e-varnet
  options: {width: 8, levels: 2, cascades: 3, map_width: 4}
