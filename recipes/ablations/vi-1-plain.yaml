# Table VI, row 1: none of V2's additions, at V2's width and depth.
base: ../paper/cc359-8x.yaml
model:
  options: {splitter: haar, lsgp: false, experts: 0}
