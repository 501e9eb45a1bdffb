# Table VII: patch size 4.
base: ../paper/cc359-8x.yaml
model:
  options: {patch_size: 4}
