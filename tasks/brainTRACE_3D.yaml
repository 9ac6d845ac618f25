task: brainTRACE_3D
class: !function braintrace_eval.plugins.task.BrainTraceTask
dataset_name: "3D"
metadata:
  version: 1
