"""This package combines the other packages into the steps of each command. It prints no result."""
