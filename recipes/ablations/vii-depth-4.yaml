# Table VII: 4 groups of two units.
base: ../paper/cc359-8x.yaml
model:
  options: {groups: 4}
