base: acl-disease.yaml
output: runs/cartilage/disease
data: {pathology: cartilage}
