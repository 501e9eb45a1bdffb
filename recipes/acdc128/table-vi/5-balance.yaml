# Table VI, row 5: the whole of a small V2. The other rows switch parts off.
base: ../hifi-mamba-v2.yaml
schedule: {validations: 2}
