task: brainTRACE_case
class: !function braintrace_eval.plugins.task.BrainTraceTask
dataset_name: "case"
metadata:
  version: 1
