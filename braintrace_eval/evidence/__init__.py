"""This package prepares a model's input: it plans, draws and caches images, and writes prompts."""

from braintrace_eval.evidence.collection import Evidence
from braintrace_eval.evidence.presentation import Condition, ModelInput, Presentation
from braintrace_eval.evidence.selection import Selection

__all__ = ["Condition", "Evidence", "ModelInput", "Presentation", "Selection"]
