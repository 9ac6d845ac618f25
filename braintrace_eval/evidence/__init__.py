"""What a model is shown: finding series, planning views, drawing and storing them, and prompts."""

from braintrace_eval.evidence.collection import Evidence
from braintrace_eval.evidence.presentation import Condition, ModelInput, Presentation
from braintrace_eval.evidence.selection import Selection

__all__ = ["Condition", "Evidence", "ModelInput", "Presentation", "Selection"]
