base: cc359-4x.yaml
data:
  masks: equispaced:8,offset=0
