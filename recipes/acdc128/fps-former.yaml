base: base.yaml
model:
  name: fps-former
  options: {width: 4, mixer_steps: 1}
