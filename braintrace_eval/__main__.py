"""`python -m braintrace_eval` runs the `braintrace` command."""

from braintrace_eval.cli import main

main()
