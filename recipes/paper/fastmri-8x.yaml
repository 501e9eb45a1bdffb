base: fastmri-4x.yaml
data:
  masks: equispaced:8,offset=0
