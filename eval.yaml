# For the root of the item list's repository on the Hub, lanqz7766/BrainTRACE, where only its
# authors can put it. The ids are those that `braintrace submit` writes into .eval_results.
# docs/reference/leaderboard.md says what else the Hub needs.
name: BrainTRACE
description: >-
  Vision-language models on longitudinal brain MRI. The images come from MR-RATE, which is gated.
  Run it with braintrace-eval's Inspect tasks: braintrace_eval/brainTRACE_broad, _3D and _case.
evaluation_framework: inspect-ai
tasks:
  - id: closed_broad_parsed
    split: test
  - id: closed_3d_parsed
    split: test
  - id: open_broad
    split: test
  - id: open_3d
    split: test
  - id: step_pass
    split: test
  - id: case_success
    split: test
  - id: closed_broad
    split: test
  - id: closed_3d
    split: test
