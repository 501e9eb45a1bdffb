base: acl-sampler.yaml
output: runs/cartilage/sampler
data: {pathology: cartilage}
disease: runs/cartilage/disease
severity: runs/cartilage/severity
full_disease: runs/cartilage/full-disease
full_severity: runs/cartilage/full-severity
