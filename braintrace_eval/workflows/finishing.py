"""The end of every run: the summary, the run folder, and the error if work is left."""

from collections.abc import Mapping, Sequence
from typing import Any

from braintrace_eval.analysis.summary import Dimension, summarise
from braintrace_eval.models import Prices, Usage
from braintrace_eval.models.endpoint import Role
from braintrace_eval.runs import Run, RunFolder, RunInfo
from braintrace_eval.scoring import Record, require_complete


def usage_totals(usages: Sequence[Usage], prices: Mapping[Role, Prices]) -> dict[str, Any]:
    totals = {}
    for role in dict.fromkeys(usage.role for usage in usages):
        own = [usage for usage in usages if usage.role == role]
        totals[str(role)] = {
            "requests": len(own),
            "input_tokens": sum(usage.input_tokens for usage in own),
            "output_tokens": sum(usage.output_tokens for usage in own),
            "estimated_requests": sum(usage.estimated for usage in own),
            "cost": sum(map(prices[role].of, own)) if role in prices else None,
        }
    return totals


def finish(
    folder: RunFolder, info: RunInfo, records: list[Record], subgroups: Mapping[str, Dimension]
) -> Run:
    labels = info.model_dump(include={"origin", "protocol", "ablation"})
    return folder.finish(
        info, records, summarise(records, info.judge, subgroups).model_copy(update=labels)
    )


def require_finished(run: Run) -> None:
    remedy = "Run the same command again; or add --settle-pending to count them as wrong."
    require_complete(run.records, run.info.judge, remedy)
