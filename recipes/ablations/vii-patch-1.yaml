# Table VII: patch size 1.
base: ../paper/cc359-8x.yaml
model:
  options: {patch_size: 1}
