# No aggregate metric: the six figures are never merged into one score.
group: brainTRACE
task:
  - brainTRACE_broad
  - brainTRACE_3D
  - brainTRACE_case
metadata:
  version: 1
