# Table VI, row 3: with LSGP too.
base: 5-balance.yaml
model:
  options: {experts: 0}
