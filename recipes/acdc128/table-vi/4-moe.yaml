# Table VI, row 4: with the experts too, but no balance loss.
base: 5-balance.yaml
model:
  options: {balance_weight: 0}
