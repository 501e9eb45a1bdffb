# Table VI, row 3: with LSGP too.
base: ../paper/cc359-8x.yaml
model:
  options: {experts: 0}
