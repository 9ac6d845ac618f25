"""Findings that are measured in lesion masks, with no report and no model."""

from braintrace_eval.construct.masks.measuring import Measured, measure_patient

__all__ = ["Measured", "measure_patient"]
