# Table I: fat-suppressed fastMRI knees, with one fixed mask.
base: ../hifi-mamba-v2.yaml
licence: Trained on fastMRI (Zbontar et al. 2018), under its data sharing agreement.
data:
  train: data/fastmri/singlecoil_train
  dataset: fastmri
  protocol: paper
  masks: equispaced:4,offset=0
