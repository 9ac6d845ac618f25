"""Score answers by exact match, by the parsed choice, and by a judge's factual audit."""

from braintrace_eval.scoring.judge.base import Judge
from braintrace_eval.scoring.records import SCORER_VERSION, Answer, Audit, Record, Status
from braintrace_eval.scoring.scorer import make_judge, require_complete, score

__all__ = [
    "SCORER_VERSION",
    "Answer",
    "Audit",
    "Judge",
    "Record",
    "Status",
    "make_judge",
    "require_complete",
    "score",
]
