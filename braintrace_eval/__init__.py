"""The implementation. The public Python names are those of the module `brainTRACE`."""

# The import hook loads this file at every start of Python: import nothing here.
__version__ = "0.7.0"
