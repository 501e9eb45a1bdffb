# Lower-grade glioma on axial FLAIR. `extent` stands in for severity: it is lesion size, not a clinical grade.
# Run these in order: disease, severity, full-disease, policy, tuned.
licence: >-
  CC BY-NC-SA 4.0. Trained on the LGG Segmentation Dataset (Buda, Saha and Mazurowski 2019),
  with images from TCGA-LGG in The Cancer Imaging Archive.
data:
  table: ../shared/data/diagnosis/labels.csv
  columns: {severity: extent}
augmentation: {flip: true, rotation: 20, zoom: 0.17, shift: 0.05, gamma: 0.4, shading: 0.18}
