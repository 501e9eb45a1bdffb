# Table III: ACDC, with one fixed mask.
base: ../hifi-mamba-v2.yaml
licence: CC BY-NC-SA 4.0. Trained on ACDC (Bernard et al. 2018).
data:
  train: data/acdc/training
  dataset: acdc
  protocol: paper
  masks: radial:4
