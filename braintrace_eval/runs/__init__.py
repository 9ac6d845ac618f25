"""This package reads prediction files, and reads and writes run folders."""

from braintrace_eval.runs.folder import Run, RunFolder
from braintrace_eval.runs.info import RunInfo
from braintrace_eval.runs.predictions import Predictions, read_predictions
from braintrace_eval.runs.repeats import load_run
from braintrace_eval.runs.replies import SavedReply

__all__ = [
    "Predictions",
    "Run",
    "RunFolder",
    "RunInfo",
    "SavedReply",
    "load_run",
    "read_predictions",
]
