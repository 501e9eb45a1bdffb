base: fastmri-multicoil-4x.yaml
data:
  masks: equispaced:8
