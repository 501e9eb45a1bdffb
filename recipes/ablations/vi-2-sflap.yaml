# Table VI, row 2: with SF-Lap.
base: ../paper/cc359-8x.yaml
model:
  options: {lsgp: false, experts: 0}
