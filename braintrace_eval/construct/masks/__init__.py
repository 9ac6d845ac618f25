"""Findings that are measured in lesion masks, with no report and no model."""
