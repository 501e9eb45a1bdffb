# Table II: Prostate158 T2, with one fixed mask.
base: ../hifi-mamba-v2.yaml
licence: Trained on Prostate158 (Adams et al. 2022), under its terms.
data:
  train: data/prostate158/prostate158_train
  dataset: prostate158
  protocol: paper
  masks: random:4,seed=0
