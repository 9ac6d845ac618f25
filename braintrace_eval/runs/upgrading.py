"""What a run folder of an earlier release lacks, worked out from what it holds."""

from collections.abc import Mapping, Sequence

from braintrace_eval.analysis.figures import EXACT_MATCH, by_axis
from braintrace_eval.analysis.results import Summary
from braintrace_eval.analysis.summary import breakdowns, by_views
from braintrace_eval.runs.subgroups import as_dimensions
from braintrace_eval.scoring import Record


def with_parsed_breakdowns(
    summary: Summary, records: Sequence[Record], subgroups: Mapping[str, Mapping[str, str]]
) -> Summary:
    """Before scorer 3, closed figures were broken down by exact match alone. Those stay."""
    axes = by_axis(records, summary.judge)
    lacking = {n: axes[n] for n in EXACT_MATCH if n in axes and n not in summary.breakdowns}
    if not lacking:
        return summary
    dimensions = as_dimensions(subgroups)
    added: dict[str, object] = {"breakdowns": breakdowns(lacking, dimensions) | summary.breakdowns}
    if summary.by_views:
        added["by_views"] = by_views(records, summary.judge) | summary.by_views
    return summary.model_copy(update=added)
