base: m4raw-4x.yaml
data:
  masks: equispaced:8
