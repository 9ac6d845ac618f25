"""This module holds the results that the BrainTRACE paper reports."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

from braintrace_eval.analysis.figures import PAPERS_FIGURES

PAPER_CAVEAT = (
    "The paper's scores are as its authors report them. Our prompts are worded differently, "
    "and no published row has been reproduced with this code."
)


class PaperRow(NamedTuple):
    model: str
    group: str  # open general, open medical, API or native volume
    figures: dict[str, float | None]  # fractions, or None if not reported

    @property
    def access(self) -> str:
        """Return "open", "api" or "undisclosed", according to the model's group in the paper."""
        return {"open": "open", "API": "api"}.get(self.group.split()[0], "undisclosed")

    @property
    def input(self) -> str:
        return "native-volume" if self.group == "native volume" else "images"


@cache
def paper_results() -> list[PaperRow]:
    with Path(__file__).with_name("paper-results.csv").open(encoding="utf-8") as file:
        return [
            PaperRow(
                row["model"],
                row["group"],
                {
                    name: round(float(row[name]) / 100, 3) if row[name] else None
                    for name in PAPERS_FIGURES
                },
            )
            for row in csv.DictReader(file)
        ]


class PaperAblation(NamedTuple):
    name: str
    ablation: str
    ablated: float
    full: float = 0.5  # the paper chose each model's items to give this score
    n: int = 120


PAPER_ABLATIONS = (
    PaperAblation("GPT-5.4", "latest_only", 0.267),
    PaperAblation("GPT-5.4", "t2_only", 0.383),
    PaperAblation("GPT-5.4", "no_image", 0.092),
    PaperAblation("Qwen3.5-27B", "latest_only", 0.125),
    PaperAblation("Qwen3.5-27B", "t2_only", 0.292),
    PaperAblation("Qwen3.5-27B", "no_image", 0.15),
)
