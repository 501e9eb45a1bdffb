# Table VII: 3 groups of two units.
base: ../paper/cc359-8x.yaml
model:
  options: {groups: 3}
