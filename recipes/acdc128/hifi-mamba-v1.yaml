base: base.yaml
model:
  name: hifi-mamba-v1
  options: {width: 32, groups: 4, units_per_group: 1, state: 8, crm_expansion: 2}
