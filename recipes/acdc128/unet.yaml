base: base.yaml
model:
  name: unet
  options: {width: 16, levels: 3}
