"""This package is the internal implementation. The module `brainTRACE` is the public interface."""

# The import hook loads this file whenever Python starts, so it must import nothing.
__version__ = "0.9.0"
