"""This package builds item lists from a cohort's scans, masks and reports.

The stages are: choose the cohort, collect findings, measure structures, apply the question
templates, and check the quality of the items.
"""
