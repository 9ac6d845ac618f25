"""This package is the viewer, a tool with which a model chooses the slices that it sees.

The mode that uses the viewer is in the package `runner`.
"""
