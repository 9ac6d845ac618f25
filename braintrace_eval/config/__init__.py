"""This package declares every setting, and the values that a setting can take."""
