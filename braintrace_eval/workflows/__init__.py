"""The steps put together. Nothing here prints a result."""
