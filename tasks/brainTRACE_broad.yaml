task: brainTRACE_broad
class: !function braintrace_eval.plugins.task.BrainTraceTask
dataset_name: "broad"
metadata:
  version: 1
