# Table VI, row 4: with the experts too, but no balance loss.
base: ../paper/cc359-8x.yaml
model:
  options: {balance_weight: 0}
