# How the paper trains HiFi-MambaV2. The recipes in paper/ and raw/ add the data.
model:
  name: hifi-mamba-v2
batch_size: 8
micro_batch: 4
optimizer: {name: adamw, lr: 8.0e-4, weight_decay: 1.0e-3}
schedule: {epochs: 100, warmup: 0.05, decay: cosine, floor: 1.0e-6, validations: 100}
