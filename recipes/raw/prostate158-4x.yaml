# This dataset has no measured k-space, so a phase and noise are simulated, and the scores say so.
base: ../paper/prostate158-4x.yaml
data:
  protocol: raw
  masks: random:4
  simulation: {max_coils: 1, real_share: 0, widths: [224], pixels: 50176}
