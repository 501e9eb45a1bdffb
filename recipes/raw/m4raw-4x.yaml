# M4Raw as fastMRI would score it, with a fresh mask for each sample.
base: ../paper/m4raw-4x.yaml
data:
  protocol: raw
  masks: equispaced:4
