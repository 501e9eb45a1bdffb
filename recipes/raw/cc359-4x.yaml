# CC359's complex samples, with a fresh mask for each sample.
base: ../paper/cc359-4x.yaml
data:
  protocol: raw
  masks: equispaced:4
