"""Provide what every other package needs: expected errors, warnings and progress displays."""
