"""BrainTRACE's scorers as an `evaluate` module."""

import typing

import datasets
import evaluate

import braintrace_eval.plugins.metric

_INPUTS = """
Args:
    predictions: the model's replies, as text.
    references: the dataset's `reference` column, for the same rows.
    judge, judge_url, judge_prompt, cache: as for the loader; the environment by default.
Returns:
    The headline figures that apply, as fractions, with `n` and `partial`.
"""


class BrainTRACE(evaluate.Metric):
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
