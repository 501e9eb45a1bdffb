# Lay over a classifier's recipe: ASSDM's ResNet-50 and masks, without its ImageNet weights.
model: {preset: assdm}
masks: [random-columns]
initial: random-columns
batch_size: 16
optimizer: {lr: 5.0e-5, weight_decay: 1.0e-4}
