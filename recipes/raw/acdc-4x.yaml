# This dataset has no measured k-space, so a phase and noise are simulated, and the scores say so.
base: ../paper/acdc-4x.yaml
data:
  protocol: raw
  masks: radial:4
  simulation: {max_coils: 1, real_share: 0, widths: [128], pixels: 16384}
