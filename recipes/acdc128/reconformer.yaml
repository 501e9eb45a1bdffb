base: base.yaml
model:
  name: reconformer
  options: {width: 3, iterations: 2, heads: 3, window: 4}
