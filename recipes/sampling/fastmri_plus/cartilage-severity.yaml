base: cartilage-disease.yaml
output: runs/cartilage/severity
label: severity
