"""Building item lists: cohort, findings and measurements, then items and their quality control."""
