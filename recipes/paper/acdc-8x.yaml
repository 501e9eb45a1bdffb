base: acdc-4x.yaml
data:
  masks: radial:8
