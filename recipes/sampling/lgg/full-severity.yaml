base: full-disease.yaml
output: runs/lgg/full-severity
label: severity
schedule: {steps: 500}
