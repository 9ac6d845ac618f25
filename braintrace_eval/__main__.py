from braintrace_eval.cli import main

main()
