# Table VI, row 2: with SF-Lap.
base: 5-balance.yaml
model:
  options: {lsgp: false, experts: 0}
