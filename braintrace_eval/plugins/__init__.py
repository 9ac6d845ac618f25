"""Adapters for `datasets`, lm-eval and `evaluate`."""

# The import hook loads this file at every start of Python: import nothing here.
