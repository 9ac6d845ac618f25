"""The phantom is a synthetic longitudinal cohort. This package does not depend on items."""

from braintrace_eval.construct.phantom.writer import write_cohort, write_table_of_scans

__all__ = ["write_cohort", "write_table_of_scans"]
