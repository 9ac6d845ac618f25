"""A synthetic longitudinal cohort in MR-RATE's layout. It knows nothing of items."""

from braintrace_eval.construct.phantom.writer import PhantomFiles, write_cohort

__all__ = ["PhantomFiles", "write_cohort"]
