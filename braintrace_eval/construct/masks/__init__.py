"""Findings that are measured in lesion masks, with no report and no model."""

from braintrace_eval.construct.masks.measuring import Measured, measure_patient
from braintrace_eval.construct.masks.reading import MaskReader

__all__ = ["MaskReader", "Measured", "measure_patient"]
