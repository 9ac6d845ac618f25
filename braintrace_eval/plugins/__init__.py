"""This package connects the benchmark to `datasets`, lm-eval, `evaluate`, Inspect and TRL."""

# The import hook loads this file whenever Python starts, so it must import nothing.
