"""CPU time to score and summarise saved answers, at the release's size and at ten times it."""

import json
import random
import tempfile
import time
from pathlib import Path

from stand_in_items import sentence, write_items

from braintrace_eval.analysis.summary import summarise
from braintrace_eval.files import digest
from braintrace_eval.items import CONFIGS, Reference, load_items
from braintrace_eval.scoring import Answer, Audit, make_judge, score
from braintrace_eval.scoring.findings import Findings, decide
from braintrace_eval.scoring.judge_prompt import JudgePrompt, material
from braintrace_eval.settings import Settings
from braintrace_eval.workflows.score import score_files


def _reply(reference: Reference, rng: random.Random) -> str:
    if not reference.closed:
        return sentence(rng, 60)
    letter, option = rng.choice(list(zip("ABCDEF", reference.options, strict=False)))
    return rng.choice(
        [
            letter,
            f"{letter}) {option}",
            f"**{letter}**",
            f"{sentence(rng, 25)} Answer: {letter}",
        ]
    )


def _audit(reference: Reference, reply: str, rng: random.Random) -> Audit:
    assert reference.rubric
    findings = Findings.model_validate(
        {
            "required_fact_results": [{"fact": sentence(rng, 8), "met": rng.random() < 0.7}],
            "slot_results": [
                {"slot_name": slot.slot_name, "criterion_met": rng.random() < 0.7}
                for slot in reference.rubric.rubric_slots
            ],
            "critical_errors": [{"type": "wrong_direction"}] * (rng.random() < 0.3),
            "unsupported_claims": [{}] * rng.randrange(3),
            "clinically_acceptable": rng.random() < 0.6,
        }
    )
    about = {
        "judge": "j",
        "prompt_hash": JudgePrompt().sha256,
        "subject": digest(material(reference, reply)),
    }
    return Audit(**about, findings=findings, **vars(decide(findings, reference.rubric)))


def measure(root: Path, scale: int) -> None:
    rng = random.Random(0)
    write_items(root, scale)
    references = [instance.reference for instance in load_items(str(root)).instances]
    replies = {reference.id: _reply(reference, rng) for reference in references}
    audits = [_audit(r, replies[r.id], rng) for r in references if not r.closed]

    start = time.process_time()
    judge = make_judge(Settings(judge="j", cache=root), earlier=audits)
    summarise(score(references, {id_: Answer(text) for id_, text in replies.items()}, judge), "j")
    print(
        f"{len(references)} answers with saved verdicts, scored and summarised: "
        f"{time.process_time() - start:.2f} s"
    )

    del references, audits, judge
    path = root / "predictions.jsonl"
    path.write_text(
        "".join(json.dumps({"id": id_, "text": text}) + "\n" for id_, text in replies.items())
    )
    start = time.process_time()
    score_files([path], root / "run", CONFIGS, {"items": root, "judge": "keywords"})
    print(
        "  all of `braintrace score --judge keywords`, files included: "
        f"{time.process_time() - start:.2f} s"
    )


if __name__ == "__main__":
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(temporary), scale)
