# fastMRI+ knees on the paper's split. Give the folders with --data.table and --data.fastmri.
licence: fastMRI's data sharing agreement applies. Labels from fastMRI+ (Zhao et al. 2022, MIT).
data:
  table: ../shared/data/diagnosis/fastmri_plus/knee.csv
  fastmri: fastmri/knee
  pathology: acl
