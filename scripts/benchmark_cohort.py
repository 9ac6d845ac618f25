"""Measure the time and memory needed to choose a cohort from tables of MR-RATE's size."""

import csv
import random
import resource
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import stand_in_items
import stand_in_scans

from braintrace_eval.config.settings import Settings
from braintrace_eval.construct.cohort import choose_cohort

SERIES, STUDIES, BATCHES, OTHER_COLUMNS = 705_254, 98_334, 28, 60


def write_tables(root: Path) -> None:
    """Write synthetic metadata and report tables of MR-RATE's size.

    After each MRI study, the same patient has another with probability 0.2. Each report has 300
    words.
    """
    rng, patient = random.Random(0), 0
    uids = [stand_in_items.study_id(number) for number in range(STUDIES)]
    stand_in_scans.write_mr_rate(root, uids, [{}])
    filler = [f"{rng.random():.5f}" for _ in range(OTHER_COLUMNS)]
    for batch in range(BATCHES):
        with (
            (root / f"batch{batch:02}_metadata.csv").open("w", newline="") as metadata_file,
            (root / f"batch{batch:02}_reports.csv").open("w", newline="") as reports_file,
        ):
            metadata, reports = csv.writer(metadata_file), csv.writer(reports_file)
            metadata.writerow(
                ["patient_uid", "study_uid", "anon_study_date", *range(OTHER_COLUMNS)]
            )
            reports.writerow(["study_uid", "report", "findings"])
            for number in range(batch, STUDIES, BATCHES):
                patient += rng.random() > 0.2
                row = [
                    patient,
                    uids[number],
                    date(2000, 1, 1) + timedelta(rng.randrange(7000)),
                    *filler,
                ]
                metadata.writerows([row] * (SERIES // STUDIES + (number < SERIES % STUDIES)))
                reports.writerow([uids[number], *[stand_in_items.sentence(rng, 300)] * 2])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        write_tables(root)
        start = time.perf_counter()
        cohort, _ = choose_cohort(root, root, Settings(scans=temporary, cache=root / "cache"))
        print(
            f"{SERIES} rows to {len(cohort)} studies in {time.perf_counter() - start:.1f} s "
            f"and {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
        )
