# Table VI, row 1: none of V2's additions.
base: 5-balance.yaml
model:
  options: {splitter: haar, lsgp: false, experts: 0}
