"""Measure how many real MRI series names the DICOM classifier recognises, and how often it errs.

The names are those of the human brain MRI collections in the NCI Imaging Data Commons (IDC). The
index has no timings, so this measures the classifier's fallback on names alone.
"""

import argparse
import csv
import random
import re
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from braintrace_eval.sources.own.dicom.classification import (
    UNKNOWN,
    Acquisition,
    contrast_of,
    sequence_of,
)
from braintrace_eval.sources.own.dicom.files import TAGS, UnusableSeriesError
from braintrace_eval.sources.own.names import words_of

LABELS = Path(__file__).parents[1] / "tests/data/idc-series-names/labels.csv"
SAMPLE_SIZE, SEED = 200, 0
EXCLUDED = "excluded"


class Label(NamedTuple):
    sequence: str  # EXCLUDED for a kind of series that is not used, and empty if unknown
    contrast: str  # yes, no, or empty if unknown


def classify(name: str) -> Label:
    """Return the classifier's label for a series of which only the name is known."""
    try:
        sequence = sequence_of(name, Acquisition())
    except UnusableSeriesError as error:
        return Label("" if str(error) == UNKNOWN else EXCLUDED, "")
    contrast = contrast_of(dict.fromkeys(TAGS, "") | {"SeriesDescription": name}, sequence)
    return Label(sequence, {True: "yes", False: "no", None: ""}[contrast])


def brain_series() -> list[tuple[str, str]]:
    """Return the collection and the name of each MRI series in IDC's human brain collections."""
    spec = find_spec("idc_index_data")
    if spec is None or spec.origin is None:
        sys.exit("This benchmark needs IDC's index. Run: pip install idc-index-data")
    folder = Path(spec.origin).parent
    collections = pd.read_parquet(folder / "collections_index.parquet")
    of_brain = collections.query("tumor_locations == 'Brain' and species == 'Human'").collection_id
    series = pd.read_parquet(
        folder / "idc_index.parquet",
        columns=["collection_id", "SeriesDescription"],
        filters=[("Modality", "==", "MR"), ("collection_id", "in", list(of_brain))],
    )
    return sorted(series.fillna("").itertuples(index=False, name=None))


def compare_with_labels() -> dict[str, Counter[str]]:
    """Count the labelled names whose sequence and contrast are correct, incorrect or withheld."""
    counts: dict[str, Counter[str]] = {field: Counter() for field in Label._fields}
    with LABELS.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            for field, given in classify(row["name"])._asdict().items():
                if given == row[field]:
                    counts[field]["correct"] += 1
                else:
                    counts[field]["withheld" if given in ("", EXCLUDED) else "incorrect"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", action="store_true", help="print the names to label, as CSV")
    wants_sample, series = parser.parse_args().sample, brain_series()
    if wants_sample:
        csv.writer(sys.stdout).writerows(random.Random(SEED).sample(sorted({*series}), SAMPLE_SIZE))
        return
    labelled = [(name, classify(name)) for _, name in series]
    print(f"{len(series):,} series in {', '.join(sorted({each for each, _ in series}))}")
    outcome_of = {"": "unknown", EXCLUDED: "excluded as a kind that is not used"}
    outcomes = Counter(outcome_of.get(label.sequence, "given a sequence") for _, label in labelled)
    for outcome, number in outcomes.most_common():
        print(f"  {outcome}: {number:,} ({number / len(series):.1%})")
    bare_post = [
        label
        for name, label in labelled
        if label.sequence == "t1w" and re.search(r"\bpost\b(?! (ga?d|con))", words_of(name))
    ]
    unknown = sum(not label.contrast for label in bare_post)
    print(f'T1 series with a bare "POST": {len(bare_post):,}, of which unknown: {unknown:,}')
    for field, counts in compare_with_labels().items():
        outcomes_text = ", ".join(f"{counts[o]} {o}" for o in ("correct", "incorrect", "withheld"))
        print(f"Model-labelled names, {field}: {outcomes_text}")


if __name__ == "__main__":
    main()
