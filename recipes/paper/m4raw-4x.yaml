# Table IV: four-coil M4Raw T1, with one fixed mask.
base: ../hifi-mamba-v2.yaml
licence: Trained on M4Raw (Lyu et al. 2023), under its terms.
model:
  options: {consistency: stack, n_coils: 4}
data:
  train: data/m4raw/multicoil_train
  dataset: m4raw
  protocol: paper
  masks: equispaced:4,offset=0
