# The settings of the website. `scripts/docs` builds it with Zensical.
site_name: braintrace-eval
site_description: Run BrainTRACE, a benchmark of vision-language models on longitudinal brain MRI.
site_dir: build/docs
use_directory_urls: false

theme:
  font: false  # so that the site loads nothing from another host
  features: [content.code.copy, navigation.footer, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [braintrace_eval]  # which defines the classes that brainTRACE exports
            docstring_section_style: list
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false
            separate_signature: true

nav:
  - Home: index.md
  - tutorial.md
  - Use a tool that you know:
      - guides/datasets.md
      - guides/lm-eval.md
      - guides/evaluate.md
      - guides/inspect.md
      - guides/other-tools.md
  - Evaluate a model:
      - guides/open-ms.md
      - guides/get-the-data.md
      - guides/local-model.md
      - guides/hosted-model.md
      - guides/python.md
      - guides/judge.md
      - guides/cost-and-resuming.md
      - guides/score-answers.md
  - Prepare a paper:
      - guides/studies.md
      - guides/compare-runs.md
      - guides/ablations.md
      - guides/modes.md
      - guides/check-a-judge.md
      - guides/human-readers.md
  - Publish a result:
      - guides/leaderboard.md
      - guides/host-a-leaderboard.md
  - Use your own patients:
      - guides/own-scans.md
      - guides/build-from-masks.md
      - guides/public-cohorts.md
      - guides/build-from-reports.md
      - guides/review-items.md
      - guides/training-data.md
  - guides/troubleshooting.md
  - Concepts:
      - concepts/benchmark.md
      - concepts/how-a-run-works.md
      - concepts/protocols.md
      - concepts/scoring.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/study-file.md
      - reference/prediction-files.md
      - reference/formats.md
      - reference/servers.md
      - reference/cost.md
      - reference/failures.md
      - reference/data-layout.md
      - reference/papers-models.md
      - reference/statistics.md
      - reference/comparison-files.md
      - reference/twins.md
      - reference/leaderboard.md
      - reference/own-scans.md
      - reference/building.md
      - reference/lesions.md
      - reference/measurements.md
