base: prostate158-4x.yaml
data:
  masks: random:8,seed=0
