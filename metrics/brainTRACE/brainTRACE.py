"""This module makes BrainTRACE's scoring available as a metric of the `evaluate` library."""

import typing

import datasets
import evaluate

import braintrace_eval.plugins.metric

_INPUTS = """
Args:
    predictions: The model's replies, as text. None counts as an incorrect answer.
    references: The dataset's `reference` column, for the same rows.
    judge, judge_url, judge_prompt, cache: These have the same meaning as in `brainTRACE.run`.
        The variables BRAINTRACE_JUDGE, BRAINTRACE_JUDGE_URL and BRAINTRACE_CACHE give defaults.
Returns:
    A dict of the headline scores that apply to these rows, as fractions from 0 to 1. It also has
    `n`, the number of instances, and `partial`, which is true if the rows are only part of a track.
    If the rows are from a train or validation split, `split` names it.
"""


class BrainTRACE(evaluate.Metric):
    """This metric scores a model's replies against the dataset's `reference` column."""

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Exact match, the factual audit and case chains of BrainTRACE.",
            citation="Lan et al., NeurIPS 2026, arXiv:2610.06571",
            inputs_description=_INPUTS,
            features=datasets.Features({"predictions": text, "references": text}),
        )

    def _compute(
        self, predictions: list[str | None], references: list[str], **settings: typing.Any
    ) -> dict[str, typing.Any]:
        return braintrace_eval.plugins.metric.compute(predictions, references, **settings)
