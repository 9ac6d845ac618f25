# The group has no aggregate metric, because the six headline scores are never merged.
group: brainTRACE
task:
  - brainTRACE_broad
  - brainTRACE_3D
  - brainTRACE_case
metadata:
  version: 1
