base: disease.yaml
output: runs/lgg/severity
label: severity
batch_size: 32
schedule: {steps: 600}
