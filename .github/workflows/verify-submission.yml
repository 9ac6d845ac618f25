name: Verify submissions
on:
  pull_request:
    paths: ["submissions/**"]
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      # The verifier comes from the base branch. The pull request is only read, as data.
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: verifier
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          path: proposed
          sparse-checkout: submissions
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install ./verifier
      # No judge and no key here: answers are judged once they are merged.
      - run: braintrace leaderboard proposed/submissions --out site
