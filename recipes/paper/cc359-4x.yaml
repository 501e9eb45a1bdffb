# Table I: single-channel CC359 brains, with one fixed mask.
base: ../hifi-mamba-v2.yaml
licence: Trained on Calgary-Campinas (Souza et al. 2018), under its terms.
data:
  train: data/cc359/Train
  dataset: cc359
  protocol: paper
  masks: equispaced:4,offset=0
