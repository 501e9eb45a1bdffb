# Multi-coil knees or brains, with the coil maps of Eq. 2. The paper has no such experiment.
base: fastmri-4x.yaml
model:
  options: {consistency: sense}
micro_batch: 1
data:
  train: data/fastmri/multicoil_train
