"""The modes, and the one place that locks, resumes, budgets and saves a run."""

from braintrace_eval.runner.runner import Runner

__all__ = ["Runner"]
