"""Measure the CPU time to score and summarise saved answers.

The item list has the released list's size, and then ten times that size.
"""

import json
import tempfile
import time
from pathlib import Path

from stand_in_items import write_items
from stand_in_submissions import answers_and_audits

from braintrace_eval.analysis.summary import summarise
from braintrace_eval.config.settings import Settings
from braintrace_eval.items import load_items
from braintrace_eval.scoring import make_judge, score
from braintrace_eval.workflows.score import score_files


def measure(root: Path, scale: int) -> None:
    write_items(root, scale)
    references = [instance.reference for instance in load_items(str(root)).instances]
    answers, audits = answers_and_audits(references, skill=0.4, seed=0, judge="j")

    start = time.process_time()
    judge = make_judge(Settings(judge="j", cache=root), earlier=audits.values())
    summarise(score(references, answers, judge), "j")
    print(
        f"{len(references)} answers with saved verdicts, scored and summarised: "
        f"{time.process_time() - start:.2f} s"
    )

    del references, audits, judge
    path = root / "predictions.jsonl"
    path.write_text(
        "".join(json.dumps({"id": id_, "text": a.text}) + "\n" for id_, a in answers.items())
    )
    start = time.process_time()
    score_files([path], root / "run", {"items": root, "judge": "keywords"})
    print(
        "  all of `braintrace score --judge keywords`, files included: "
        f"{time.process_time() - start:.2f} s"
    )


if __name__ == "__main__":
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(temporary), scale)
