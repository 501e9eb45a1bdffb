# Every single-coil knee, with a fresh mask for each sample.
base: ../paper/fastmri-4x.yaml
data:
  protocol: raw
  masks: equispaced:4
