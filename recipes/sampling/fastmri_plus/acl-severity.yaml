base: acl-disease.yaml
output: runs/acl/severity
label: severity
